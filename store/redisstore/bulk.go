package redisstore

import (
	"context"

	"github.com/batonlock/baton/internal/bulk"
)

var _ bulk.Session = (*session)(nil)

func (s *session) TryAll(ctx context.Context, batch []bulk.Request) {
	ops := s.doTogether(ctx, batch, func(r *bulk.Request) *op { return s.newAcquire(&r.Claim, false) })
	for i, o := range ops {
		if r := &batch[i]; r.Err == nil {
			r.Status, r.Err = s.status(ctx, &r.Claim, o, false)
			spareOps.Put(o)
		}
	}
}

func (s *session) ReleaseAll(ctx context.Context, batch []bulk.Request) {
	ops := s.doTogether(ctx, batch, func(r *bulk.Request) *op { return s.newOp(releaseKind(r.How), &r.Claim) })
	for i, o := range ops {
		if batch[i].Err == nil {
			spareOps.Put(o)
		}
	}
}

// doTogether is do for an operation for each request, and sets their errors. Those
// on one node share its next call.
func (s *session) doTogether(ctx context.Context, requests []bulk.Request, newOp func(*bulk.Request) *op) []*op {
	type place struct {
		node  *node
		batch *batch
	}
	ops, places := make([]*op, len(requests)), make([]place, len(requests))
	for i := range requests {
		r, p := &requests[i], &places[i]
		if r.Err = s.layout.admit(s.keys, &r.Claim); r.Err == nil {
			ops[i] = newOp(r)
			p.node, r.Err = s.nodeFor(ctx, ops[i].lock)
		}
		if r.Err == nil {
			p.batch = p.node.requests.add(ops[i])
		}
	}
	for i, p := range places {
		if p.batch != nil && (i == 0 || p.batch != places[i-1].batch) {
			p.node.requests.flush()
		}
	}
	var gaveUp error
	for i, p := range places {
		if p.batch == nil {
			continue
		}
		if gaveUp == nil {
			gaveUp = p.batch.await(ctx)
		}
		if requests[i].Err = gaveUp; gaveUp == nil {
			requests[i].Err = s.follow(ctx, ops[i])
		}
	}
	return ops
}
