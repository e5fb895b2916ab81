package redisstore

import (
	"context"
	"errors"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// stragglerWait is the least time that renewals on one node wait for those on
// another. The client sends the unanswered ones again, on their own.
const stragglerWait = 50 * time.Millisecond

// Renew does not let a node that hangs hold up the renewals on the others.
func (s *session) Renew(ctx context.Context, batch []driver.Renewal) {
	began, ops, index := time.Now(), make([]*op, len(batch)), make(map[*op]int, len(batch))
	for i := range batch {
		o := s.newOp(renew, &batch[i].Claim)
		o.request = appendNumber(appendNumber(o.request, times.Millis(batch[i].For)), times.Millis(batch[i].Left))
		ops[i], index[o] = o, i
	}
	if s.only != nil {
		s.do(ctx, ops...)
		for i, o := range ops {
			o.finishRenewal(&batch[i])
		}
		return
	}
	groups := s.byNode(ctx, ops)
	for i, o := range ops {
		batch[i].Err = pick(o.gaveUp != nil, o.gaveUp, errUnanswered)
	}
	answered := make(chan []*op, len(groups))
	for _, group := range groups {
		go func() {
			s.do(ctx, group...)
			answered <- group
		}()
	}
	var stragglers <-chan time.Time
	for range groups {
		select {
		case group := <-answered:
			for _, o := range group {
				if o.finishRenewal(&batch[index[o]]); stragglers == nil && batch[index[o]].Err == nil {
					stragglers = time.After(max(stragglerWait, time.Since(began)))
				}
			}
		case <-stragglers:
			return
		}
	}
}

var errUnanswered = driver.Unavailable(errors.New("its Redis node has not answered"))

func (o *op) finishRenewal(r *driver.Renewal) {
	if o.gaveUp == nil && o.err == nil {
		left := max(r.For, times.OfMillis(o.rest.int(0)-2)) // Redis counts in whole milliseconds
		if most := o.verdict.MaxRenewal; most > 0 && !r.Claim.Fixed && r.For <= r.Claim.Life {
			left = min(left, most)
		}
		r.Until = o.sent.Add(left)
	}
	r.Err = o.finish()
}
