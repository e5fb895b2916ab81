package baton

import (
	"context"
	"errors"

	"github.com/batonlock/baton/driver"
)

// release ends the hold and takes its claim out of the store.
func (k *claim) release(ctx context.Context) error {
	k.releasing.Lock()
	defer k.releasing.Unlock()
	if k.released {
		return k.outcome
	}
	spec, how := k.letGo()
	ctx = context.WithoutCancel(ctx)
	if k.outcome != nil {
		// The answer is known, so a store that is down is not worth waiting for.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, resendFor)
		defer cancel()
	}
	return k.conclude(spec, how, k.client.remove(ctx, spec, how, k.tried))
}

// letGo ends the hold, and returns what to tell the store. It needs k.releasing.
func (k *claim) letGo() (driver.Claim, driver.Leave) {
	c := k.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if !errors.Is(k.cause, context.Canceled) { // or else it has ended in time
		now := c.now()
		k.expire(now)
		if !k.tried && errors.Is(k.cause, ErrClosed) && now >= k.deadline {
			k.outcome = errUnrenewed
		}
		k.end(context.Canceled)
		if errors.Is(k.cause, ErrLost) {
			k.outcome = k.cause
			if resumed := c.claims[k.spec.ID]; resumed != nil {
				resumed.lose(errGone, now) // it is the same claim in the store
			}
		}
	}
	return k.spec, driver.Leave{Unused: k.unused, Unsure: k.unsure || k.renewing > 0}
}

// conclude turns the store's answer into Unlock's. It needs k.releasing.
func (k *claim) conclude(spec driver.Claim, how driver.Leave, err error) error {
	if errors.Is(err, ErrUnavailable) && !k.tried {
		k.client.adopt(spec, how)
	}
	k.tried = true
	defer k.reportUnlock()
	switch {
	case k.outcome != nil:
	case errors.Is(err, ErrNotHeld):
		k.outcome = errGone
	case errors.Is(err, ErrLost):
		k.outcome = err
	case err != nil:
		return err
	}
	k.released = true
	return k.outcome
}

// remove releases a claim. If an earlier release may have arrived, a claim that
// is not there counts as released.
func (c *Client) remove(ctx context.Context, spec driver.Claim, how driver.Leave, tried bool) error {
	return c.resend(ctx, func() error {
		session := c.session
		if c.closed() {
			session = c.store.Open(listener{c})
			defer session.Close()
		}
		err := session.Release(ctx, spec, how)
		if tried && errors.Is(err, ErrNotHeld) {
			return nil
		}
		tried = true
		return err
	})
}
