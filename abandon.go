package baton

import (
	"context"
	"errors"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	// abandonWait is how long a failed acquire waits for its claim to be gone.
	abandonWait = 25 * time.Millisecond
	// maxOrphans bounds the memory that an outage costs. The first are kept, since
	// they are the ones whose requests can have reached the store.
	maxOrphans = 1 << 16
)

// abandon takes back a claim that the caller never got. It waits only briefly,
// so that a cancelled call returns at once whatever the store does. If it sends a
// release, it returns a channel that is closed when that ends.
func (c *Client) abandon(k *claim, err error) <-chan struct{} {
	c.mu.Lock()
	c.leaveLine(k)
	delete(c.claims, k.spec.ID)
	spec, how := k.spec, driver.Leave{Unused: true, Unsure: k.unsure}
	c.mu.Unlock()
	if k.wake == nil && !how.Unsure && errors.Is(err, ErrBusy) {
		return nil // a try that was refused left nothing
	}

	done := make(chan struct{})
	c.pending.Go(func() {
		defer close(done)
		if err := c.session.Release(context.Background(), spec, how); errors.Is(err, ErrUnavailable) {
			c.adopt(spec, how)
		}
	})
	awaitFor(done, abandonWait)
	return done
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
