package redisstore

import (
	"context"

	"github.com/batonlock/baton/driver"
)

var _ driver.Batcher = (*session)(nil)

func (s *session) TryAll(ctx context.Context, batch []driver.Request) {
	s.doTogether(ctx, len(batch),
		func(i int) (*op, error) {
			return s.newAcquire(&batch[i].Claim, false), s.layout.admit(s.keys, &batch[i].Claim)
		},
		func(i int, o *op, err error) {
			r := &batch[i]
			if r.Err = err; err == nil {
				r.Status, r.Err = s.status(ctx, &r.Claim, o, false)
			}
		})
}

func (s *session) ReleaseAll(ctx context.Context, batch []driver.Request) {
	s.doTogether(ctx, len(batch),
		func(i int) (*op, error) {
			return s.newOp(releaseKind(batch[i].How), &batch[i].Claim), s.layout.admit(s.keys, &batch[i].Claim)
		},
		func(i int, _ *op, err error) { batch[i].Err = err })
}
