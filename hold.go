package baton

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
)

// A Hold is one possession of a lock. Its methods are safe for concurrent use.
type Hold struct {
	claim  *claim
	parent context.Context // the caller's
	bound  bool            // its context also ends with parent
	ctx    *holdContext    // made on first use
	mode   driver.Mode     // that its caller needs

	// left says that it was unlocked while other holds on the claim went on.
	left    bool
	outcome error
}

// Fence returns a number above that of every conflicting hold before this one.
// A resource that refuses a fence lower than one it has seen is safe even from
// a holder that was paused beyond its lease.
func (h *Hold) Fence() int64 { return h.claim.spec.Fence }

// Token returns the secret with which any process can release or resume this
// hold. It is made of capital letters and digits.
func (h *Hold) Token() string { return h.claim.spec.ID }

// Deadline returns the time before which nobody else can have the lock, unless
// it is unlocked. Each renewal moves it on. It is in the past once the lock is
// known to be gone.
func (h *Hold) Deadline() time.Time {
	c := h.claim.client
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.epoch.Add(h.claim.deadline)
}

// Extend makes the hold last until at least d from now, within [HoldAtMost]. It
// never shortens it.
func (h *Hold) Extend(ctx context.Context, d time.Duration) error {
	k, c := h.claim, h.claim.client
	var t terms
	if t.duration("Extend", d, minLife); t.err != nil {
		return failed("extend", k.spec.Name, t.err)
	}
	err := c.resend(ctx, func() error { return c.renew(ctx, []*claim{k}, d) })
	if ended := h.ended(); ended != nil {
		err = ended
	}
	return failed("extend", k.spec.Name, err)
}

// Downgrade makes an exclusive hold shared, with no gap, so that waiting readers
// get in and no writer does. The context, fence and token stay. Even after an
// error, the caller must not go on as the only holder.
func (h *Hold) Downgrade(ctx context.Context) error {
	return failed("downgrade", h.claim.spec.Name, h.downgrade(ctx))
}

func (h *Hold) downgrade(ctx context.Context) error {
	k, c := h.claim, h.claim.client
	if err := h.ended(); err != nil {
		return err
	}
	c.mu.Lock()
	var err error
	needed, held := h.mode, k.spec.Mode
	if held == driver.Permit {
		err = fmt.Errorf("%w: permits cannot be downgraded", ErrInvalid)
	} else if slices.ContainsFunc(k.holds(), func(other *Hold) bool { return other != h && other.mode != driver.Shared }) {
		err = fmt.Errorf("%w: another hold that was entered with this one still writes", ErrDeadlock)
	} else {
		h.mode, k.spec.Mode = driver.Shared, driver.Shared
	}
	spec := k.spec
	c.mu.Unlock()
	if err != nil {
		return err
	}

	err = c.resend(ctx, func() error { return c.session.Downgrade(ctx, spec) })
	c.mu.Lock()
	if errors.Is(err, ErrLost) {
		k.lose(err, c.now())
	} else if errors.Is(err, ErrUnsupported) {
		h.mode, k.spec.Mode = needed, held
	}
	c.mu.Unlock()
	// An Unlock that overtook the request is no loss, whatever the store said.
	return cmp.Or(h.ended(), err)
}

// ended returns nil while the hold lasts, and then why it does not.
func (h *Hold) ended() error {
	k, c := h.claim, h.claim.client
	c.mu.Lock()
	defer c.mu.Unlock()
	k.expire(c.now())
	if h.left || errors.Is(k.cause, context.Canceled) {
		return ErrNotHeld
	}
	return k.cause
}

// Unlock ends the hold's context and releases the lock. It works even if ctx
// has ended, and is safe to repeat. It returns [ErrLost] if the lock was lost
// first. After [ErrUnavailable] the outcome is unknown: the client goes on
// trying, and the lock is free within its lease.
func (h *Hold) Unlock(ctx context.Context) error {
	last, err := h.leave()
	if last {
		err = h.claim.release(ctx)
	}
	return failed("unlock", h.claim.spec.Name, err)
}
