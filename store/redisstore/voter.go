package redisstore

import (
	"context"
	"fmt"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/quorum"
)

var _ quorum.Voter = (*session)(nil)

func (s *session) SetFence(ctx context.Context, c driver.Claim) error {
	if _, own := s.layout.(ownLayout); !own {
		return fmt.Errorf("%w: a quorum needs baton's own layout", driver.ErrUnsafe)
	}
	return s.apply(ctx, setFence, &c)
}

func (s *session) Server() string {
	if s.only == nil || s.only.view.Load().run == noRun {
		return ""
	}
	return s.only.view.Load().run
}
