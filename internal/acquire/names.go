package acquire

import (
	"context"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/lease"
	"github.com/batonlock/baton/internal/resend"
)

// takeAll takes the names in order, so that two calls cannot deadlock. After an error,
// c.Leases has those that must be given back.
func (c *Call) takeAll(ctx context.Context) error {
	if len(c.Names) > 1 && c.Wait != 0 {
		c.tryAll(ctx)
	}
	var interrupt context.CancelFunc
	if len(c.Names) > 1 && len(c.Leases) < len(c.Names) {
		// The loss of an earlier name ends the wait for a later one.
		ctx, interrupt = context.WithCancel(ctx)
		defer interrupt()
	}
	for watched := 0; len(c.Leases) < len(c.Names); {
		for ; watched < len(c.Leases); watched++ {
			c.Leases[watched].SetHolder(cancelOnEnd(interrupt))
		}
		if err := c.take(ctx, c.Names[len(c.Leases)]); err != nil {
			return c.unlessLost(err)
		}
	}
	if len(c.Names) == 1 {
		return nil
	}
	if c.Terms.Fixed && time.Since(c.began) > lease.Margin(c.Terms.Life) {
		// A TTL counts from the end of the wait.
		for _, l := range c.Leases[:len(c.Leases)-1] {
			if err := resend.Reason(ctx, func() error { return l.Extend(ctx, c.Terms.Life) }); err != nil {
				return c.unlessLost(err)
			}
		}
	}
	return c.unlessLost(nil)
}

// cancelOnEnd is a lease.Holder that cancels a context.
type cancelOnEnd func()

func (cancel cancelOnEnd) Ended(error) { cancel() }

// unlessLost returns err, unless one of the call's leases has ended.
func (c *Call) unlessLost(err error) error {
	for _, l := range c.Leases {
		if l.Err() != nil {
			c.FailedName = l.Name()
			return errLostEarly
		}
	}
	return err
}

// tryAll tries all the names at once, which takes one round trip if they are free. It
// keeps only those before the first that it missed, so as to wait in order. Errors are
// left for take to meet again.
func (c *Call) tryAll(ctx context.Context) {
	batch := make([]driver.Request, len(c.Names))
	for i, name := range c.Names {
		batch[i].Claim = c.newClaim(name)
	}
	c.asked = time.Now()
	c.session.TryAll(ctx, batch)
	for i := range batch {
		r := &batch[i]
		k := claim{Claim: r.Claim}
		k.note(ctx, &r.Status, r.Err)
		c.waited = c.waited || r.Err == nil && len(r.Status.Holders) > 0
		if i > len(c.Leases) || r.Err != nil || r.Status.Fence == 0 || c.start(&k, r.Status.Grant, false) != nil {
			c.abandon(&k)
		}
	}
}
