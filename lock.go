package baton

import (
	"context"
	"errors"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/acquire"
	"github.com/batonlock/baton/internal/resend"
)

// Lock waits for the lock, and returns the hold. ctx bounds the wait, not the
// hold. A store that is down or unsafe from the start gives [ErrUnavailable] or
// [ErrUnsafe]. Once it has answered, the caller waits through either.
func (c *Client) Lock(ctx context.Context, name string, opts ...Option) (*Hold, error) {
	var holds [1]*Hold
	err := c.lock(ctx, []string{name}, holds[:], opts, acquire.Forever)
	return holds[0], err
}

// TryLock is like Lock, but returns [ErrBusy] at once unless [Wait] is given.
func (c *Client) TryLock(ctx context.Context, name string, opts ...Option) (*Hold, error) {
	var holds [1]*Hold
	err := c.lock(ctx, []string{name}, holds[:], opts, 0)
	return holds[0], err
}

// Do waits for the lock, calls fn, and unlocks after fn returns or panics. The
// context of fn ends if ctx ends or the lock is lost. Do returns the error of
// fn joined with that of the unlock, so a loss gives [ErrLost] even if fn
// returned nil, and a release that failed gives [ErrUnreleased].
func (c *Client) Do(ctx context.Context, name string, fn func(context.Context, *Hold) error, opts ...Option) (err error) {
	h, err := c.Lock(ctx, name, opts...)
	if err != nil {
		return err
	}
	defer func() { err = join(err, h.Unlock(ctx)) }()
	return fn(h.context(true), h)
}

// lock sets holds to a hold on each of the names, which are sorted and distinct, or
// sets none. It waits for so long, unless an option says otherwise.
func (c *Client) lock(ctx context.Context, names []string, holds []*Hold, opts []Option, wait time.Duration) (err error) {
	call := &lockCall{options: options{wait: wait}}
	o := &call.options
	if _ = o.apply(opts); o.forOnce {
		o.refuse("Per and RetryFailed are for Once")
	} else if o.when != nil && len(names) > 1 {
		o.refuse("When is for one name")
	}
	for _, name := range names {
		if err := join(checkName(name), o.err); err != nil {
			return failed("lock", name, err)
		}
	}
	if err := ctx.Err(); err != nil {
		return failed("lock", names[0], err)
	}
	if o.when != nil {
		holds[0], err = c.lockWhen(ctx, names[0], opts, o)
		return err
	}
	acquired := false
	defer func() {
		if !acquired { // also if an observer panics
			leaveAll(holds)
		}
	}()

	// A name that ctx already holds needs no request.
	call.Names = call.oneName[:0]
	for i, name := range names {
		if outer := c.heldUnder(ctx, name); outer == nil {
			call.Names = append(call.Names, name)
		} else if holds[i], err = outer.claim.reenter(ctx, o); err != nil {
			return failed("lock", name, err)
		}
	}
	if len(call.Names) == 0 {
		acquired = true
		return nil
	}

	call.Claim = driver.Claim{Owner: c.owner, Mode: o.mode, Permits: o.permits, Limit: o.limit, Fixed: o.Fixed, MinHold: o.atLeast}
	call.Claim.Owner.Label, call.Terms, call.Wait, call.Spent = o.label, o.Terms, o.wait, o.spent
	var observations []Observation
	if !o.unobserved {
		observations = c.observe(ctx, call.Names, o.mode)
	}
	if err := c.acquirer.Acquire(ctx, &call.Call); err != nil {
		err = publicError(ctx, err)
		for _, observation := range observations {
			observation.Failed(err)
		}
		return failed("lock", call.FailedName, err)
	}

	taken := make([]*claim, 0, 1)
	for i := range holds {
		if holds[i] == nil {
			k := c.newClaim(ctx, call.Leases[len(taken)], o.mode)
			holds[i], taken = &k.first, append(taken, k)
		}
	}
	for i, k := range taken {
		if observations != nil {
			k.startObserving(observations[i])
		}
		k.lease.SetHolder(k)
	}
	acquired = true
	return nil
}

// A lockCall has what one call needs on the heap, so as to allocate once.
type lockCall struct {
	acquire.Call
	options options
	oneName [1]string
}

// publicError is what a caller is told of a failed acquire.
func publicError(ctx context.Context, err error) error {
	if busy, ok := errors.AsType[*acquire.Busy](err); ok {
		return resend.Because(&BusyError{Holders: describe(busy.Holders)}, ctx.Err())
	}
	if errors.Is(err, ErrUnsafe) {
		return resend.Because(err, ctx.Err())
	}
	return resend.Explain(ctx, err)
}
