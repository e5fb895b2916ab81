package baton

import (
	"context"
	"fmt"
	"slices"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/resend"
)

// A ForceOption changes what [Client.ForceUnlock] does.
type ForceOption func(*force)

type force struct {
	fence    int64
	hasFence bool
	now      bool
}

// IfFence revokes only the holder that has this fence.
func IfFence(fence int64) ForceOption {
	return func(f *force) { f.fence, f.hasFence = fence, true }
}

// Now frees the lock at once. The next holder can then start before the old one
// has heard, and only fencing keeps them apart.
func Now() ForceOption {
	return func(f *force) { f.now = true }
}

// ForceUnlock revokes the lock's holders, and returns them. Their contexts end
// with [ErrLost], and the lock is free when they let go or within one lease. A
// [TTL] hold or a minimum hold ends at once. It returns [ErrNotHeld] if there is
// no such holder, and [ErrBusy] if the lock is another library's.
func (c *Client) ForceUnlock(ctx context.Context, name string, opts ...ForceOption) ([]Claim, error) {
	var f force
	for _, opt := range opts {
		opt(&f)
	}
	revoked, err := c.revoke(ctx, name, f)
	return revoked, failed("force unlock", name, err)
}

func (c *Client) revoke(ctx context.Context, name string, f force) (revoked []Claim, err error) {
	if err := c.usable(name); err != nil {
		return nil, err
	}
	if f.hasFence && f.fence <= 0 {
		return nil, fmt.Errorf("%w: IfFence(%d): a fence is positive", ErrInvalid, f.fence)
	}
	// Each request names one holder, so that one which is resent or arrives late
	// cannot revoke a successor.
	q, err := c.inspect(ctx, name)
	if err != nil {
		return nil, err
	}
	holders := slices.DeleteFunc(slices.Clone(q.Holders), func(e driver.Entry) bool {
		return e.Foreign || f.hasFence && e.Fence != f.fence
	})
	for i, e := range holders {
		if err := resend.Do(ctx, func() error { return c.session.Revoke(ctx, e.Claim, f.now) }); err != nil {
			return describe(holders[:i]), err
		}
	}
	switch {
	case len(holders) > 0:
		return describe(holders), nil
	case len(q.Holders) > 0 && q.Holders[0].Foreign:
		return nil, &BusyError{Holders: describe(q.Holders)}
	case len(q.Holders) > 0:
		return nil, fmt.Errorf("%w with fence %d", ErrNotHeld, f.fence)
	}
	return nil, ErrNotHeld
}
