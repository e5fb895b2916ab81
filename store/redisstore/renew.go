package redisstore

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// stragglerWait is the least time that renewals on one node wait for those on
// another. The client sends the unanswered ones again, on their own.
const stragglerWait = 50 * time.Millisecond

func (s *session) Renew(ctx context.Context, batch []driver.Renewal) {
	ops := make([]*op, len(batch))
	for i := range batch {
		r := &batch[i]
		o := s.newOp(renew, &r.Claim)
		o.life = times.Millis(r.For)
		o.terms = strconv.FormatInt(o.life, 10) + " " + strconv.FormatInt(times.Millis(r.Left), 10)
		ops[i] = o
	}
	var results []result
	if !isExtension(batch) {
		results = s.doAll(ctx, ops, time.Now())
	} else if err := s.do(ctx, ops[0]); err != nil {
		results = []result{{err: err}}
	} else {
		results = []result{ops[0].result}
	}
	for i, res := range results {
		r := &batch[i]
		r.Until, r.Err = res.sent.Add(r.For), res.failure()
		if res.code == "left" {
			// Redis counts in whole milliseconds.
			r.Until = res.sent.Add(max(r.For, times.OfMillis(res.rest.int(0)-2)))
		}
	}
}

// isExtension reports whether the batch asks for more than a hold needs to go on,
// with time to spare. That can wait for the calls in flight, and share the next.
func isExtension(batch []driver.Renewal) bool {
	if len(batch) != 1 {
		return false
	}
	r := &batch[0]
	return r.For > 0 && (r.Claim.Fixed || r.For > r.Claim.Life) && r.Left > 3*callTimeout
}

// Probe runs the guard on each node in use. If one has restarted, the holders
// hear of it in time to put their claims back.
func (s *session) Probe(ctx context.Context) {
	s.listen()
	for _, tag := range s.tagsInUse() {
		go s.doAll(ctx, []*op{{kind: probe, tag: tag, lock: []byte(s.keys.state(tag))}}, time.Now())
	}
}

// doAll runs renewals or a probe, and returns their results. They do not queue
// behind other calls, and a node that hangs does not hold up the rest.
func (s *session) doAll(ctx context.Context, ops []*op, start time.Time) []result {
	results := make([]result, len(ops))
	byNode := map[*node][]int{}
	for i, o := range ops {
		n, err := s.nodeFor(ctx, o.lock)
		if results[i].err = err; err == nil {
			results[i].err = errUnanswered
			byNode[n] = append(byNode[n], i)
		}
	}
	answered := make(chan []int, len(byNode))
	for n, indices := range byNode {
		go func() {
			s.settle(ctx, n, ops, indices, start)
			answered <- indices
		}()
	}
	var stragglers <-chan time.Time
	for range byNode {
		select {
		case indices := <-answered:
			for _, i := range indices {
				results[i] = ops[i].result
			}
			if stragglers == nil && len(byNode) > 1 && ops[indices[0]].err == nil {
				stragglers = time.After(max(stragglerWait, time.Since(start)))
			}
		case <-stragglers:
			return results
		case <-ctx.Done():
			for i := range results {
				if errors.Is(results[i].err, errUnanswered) {
					results[i].err = driver.Unavailable(ctx.Err())
				}
			}
			return results
		}
	}
	return results
}

var errUnanswered = driver.Unavailable(errors.New("its Redis node has not answered"))

// settle sends the indexed operations to n, and follows those that it redirects.
func (s *session) settle(ctx context.Context, n *node, ops []*op, indices []int, start time.Time) {
	batch := make([]*op, len(indices))
	for j, i := range indices {
		batch[j] = ops[i]
	}
	n.send(batch, false)
	var failed []*op
	for _, o := range batch {
		if o.err != nil {
			failed = append(failed, o)
		}
	}
	if len(failed) == 0 || !s.again(ctx, failed[0].err, start) {
		return
	}
	retries := make([]*op, len(failed))
	for i, o := range failed {
		retry := *o
		retries[i] = &retry
	}
	for i, res := range s.doAll(ctx, retries, start) {
		failed[i].result = res
	}
}
