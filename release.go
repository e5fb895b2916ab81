package baton

import (
	"context"
	"errors"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	// resendFor is how long a failing request is sent again. It is sent twice
	// in any case, since only its reply may have been lost.
	resendFor = time.Second
	// abandonWait is how long a failed acquire waits for its claim to be gone.
	abandonWait = 25 * time.Millisecond
	// maxOrphans bounds the memory that an outage costs. The first are kept, since
	// they are the ones whose requests can have reached the store.
	maxOrphans = 1 << 16
)

// resend calls send until the store answers, ctx ends, or enough was tried.
func (c *Client) resend(ctx context.Context, send func() error) error {
	var outage error
	var since instant
	for pause := time.Duration(0); ; pause = 2*pause + 10*time.Millisecond {
		err := send()
		if err == nil {
			return nil
		}
		if cause := ctx.Err(); cause != nil && errors.Is(err, cause) {
			return interrupted(outage, cause)
		}
		if !errors.Is(err, ErrUnavailable) {
			return err
		}
		if outage == nil {
			since = c.now()
		}
		enough := outage != nil && c.now()+pause-since > resendFor
		outage = err
		if enough || !sleep(ctx, pause) {
			return interrupted(outage, ctx.Err())
		}
	}
}

// interrupted is the error of a request that its context ended. A store that
// let the deadline pass was unavailable; a cancellation says nothing of it.
func interrupted(outage, cause error) error {
	switch {
	case outage != nil:
		return because(outage, cause)
	case errors.Is(cause, context.DeadlineExceeded):
		return driver.Unavailable(cause)
	}
	return cause
}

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

// abandon takes back a claim that the caller never got. It waits only briefly,
// so that a cancelled call returns at once whatever the store does.
func (c *Client) abandon(k *claim, err error) {
	c.mu.Lock()
	c.leaveLine(k)
	delete(c.claims, k.spec.ID)
	spec, how := k.spec, driver.Leave{Unused: true, Unsure: k.unsure}
	c.mu.Unlock()
	if k.wake == nil && !how.Unsure && errors.Is(err, ErrBusy) {
		return // a try that was refused left nothing
	}

	done := make(chan struct{})
	c.pending.Go(func() {
		defer close(done)
		if err := c.session.Release(context.Background(), spec, how); errors.Is(err, ErrUnavailable) {
			c.adopt(spec, how)
		}
	})
	awaitFor(done, abandonWait)
}

// An orphan is a claim that may be in the store, and that nobody wants.
type orphan struct {
	spec    driver.Claim
	how     driver.Leave
	expires instant
}

// adopt keeps trying to release a claim, until it would have lapsed anyway.
func (c *Client) adopt(spec driver.Claim, how driver.Leave) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed() || len(c.orphans) == maxOrphans {
		return
	}
	life := max(spec.Life, spec.MinHold, driver.DefaultLease)
	c.orphans = append(c.orphans, orphan{spec, how, c.now() + life})
	if len(c.orphans) == 1 {
		go c.releaseOrphans()
	}
}

// releaseOrphans runs while there are orphans. One goroutine serves them all,
// however many an outage makes.
func (c *Client) releaseOrphans() {
	for more := true; more; {
		c.mu.Lock()
		o := c.orphans[0]
		c.mu.Unlock()
		for c.now() < o.expires && errors.Is(c.session.Release(c.open, o.spec, o.how), ErrUnavailable) {
			if !sleep(c.open, outagePoll) {
				return
			}
		}
		c.mu.Lock()
		c.orphans = c.orphans[1:]
		if more = len(c.orphans) > 0 && !c.closed(); !more {
			c.orphans = nil
		}
		c.mu.Unlock()
	}
}
