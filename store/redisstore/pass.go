package redisstore

import (
	"context"

	"github.com/batonlock/baton/driver"
)

func (s *session) QueueAll(ctx context.Context, batch []driver.Request) {
	s.acquireAll(ctx, wait, batch)
}

// Pass sends the request that lua/pass.lua describes.
func (s *session) Pass(ctx context.Context, p driver.Pass) (r driver.Reservation, err error) {
	if s.redisson {
		return r, nil // it has no queue, so nobody is known to be next
	}
	p.Holder.Name = p.Name
	o := s.newOp(pass, &p.Holder)
	if p.Holder.ID == "" {
		o.request = o.request[:0]
	}
	for _, claims := range [][]driver.Claim{p.Done, p.Next} {
		o.request = append(o.request, '\n')
		for i := range claims {
			o.request = append(append(o.request, claims[i].ID...), ' ')
		}
	}
	s.do(ctx, o)
	if o.gaveUp == nil && o.err == nil {
		// A reserved fence is as good as a grant, so the guard must allow it.
		maxTerm, limited := o.verdict.MaxTerm()
		for i := range int(o.rest.int(1)) {
			if limited && p.Next[i].Life > maxTerm {
				break
			}
			r.Fences = append(r.Fences, o.fence+int64(i))
		}
		r.Until, r.Rivals = o.sent.Add(driver.WaiterLife), o.rest.int(2) == 1
	}
	return r, o.finish()
}
