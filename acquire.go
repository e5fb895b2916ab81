package baton

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/batonlock/baton/driver"
)

// pauseWait is how long a try waits for a store that has paused its grants.
const pauseWait = driver.WaiterLife + 100*time.Millisecond

// Lock waits for the lock, and returns the hold. ctx bounds the wait, not the
// hold. A store that is down at the start gives [ErrUnavailable]; a caller that
// is already in line waits through an outage.
func (c *Client) Lock(ctx context.Context, name string, opts ...Option) (*Hold, error) {
	h, err := c.lock(ctx, name, opts, forever)
	return h, failed("lock", name, err)
}

// TryLock is like Lock, but returns [ErrBusy] at once unless [Wait] is given.
func (c *Client) TryLock(ctx context.Context, name string, opts ...Option) (*Hold, error) {
	h, err := c.lock(ctx, name, opts, 0)
	return h, failed("lock", name, err)
}

// Do waits for the lock, calls fn, and unlocks after fn returns or panics. The
// context of fn ends if ctx ends or the lock is lost. Do returns the error of
// fn joined with that of the unlock, so a loss gives [ErrLost] even if fn
// returned nil.
func (c *Client) Do(ctx context.Context, name string, fn func(context.Context, *Hold) error, opts ...Option) (err error) {
	h, err := c.Lock(ctx, name, opts...)
	if err != nil {
		return err
	}
	defer func() { err = join(err, h.Unlock(ctx)) }()
	h.bound = true
	return fn(h.Context(), h)
}

// lock waits for so long, unless an option says otherwise.
func (c *Client) lock(ctx context.Context, name string, opts []Option, wait time.Duration) (*Hold, error) {
	k := &claim{client: c, terms: terms{wait: wait}}
	if err := join(checkName(name), k.terms.apply(opts)); err != nil {
		return nil, err
	}
	return c.acquire(ctx, k, name)
}

// acquire takes name on the terms that a new claim has.
func (c *Client) acquire(ctx context.Context, k *claim, name string) (*Hold, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if outer := c.heldUnder(ctx, name); outer != nil {
		return outer.claim.reenter(ctx, &k.terms)
	}
	k.describe(ctx, name)
	take := (*Client).take
	if c.observer != nil {
		take = (*Client).observe
	}
	if err := take(c, ctx, k); err != nil {
		return nil, err
	}
	return &k.hold, nil
}

// take makes the claim a hold, or leaves nothing of it.
func (c *Client) take(ctx context.Context, k *claim) error {
	start := c.now()
	for {
		if err := c.admit(k); err != nil {
			return err
		}
		err := c.obtain(ctx, k, start)
		var released <-chan struct{}
		if err != nil {
			released = c.abandon(k, err)
		}
		c.pending.Done()
		if err != nil && c.closed() {
			return ErrClosed
		}
		if !errors.Is(err, ErrLost) {
			return err
		}
		// It was revoked before the caller had it, so ask again under a new id. A
		// waiter can queue behind the old claim, but a try would be refused by it.
		if k.wake == nil {
			select {
			case <-released:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

// admit gives the claim an id under which the store's word can reach it.
func (c *Client) admit(k *claim) error {
	id := rand.Text()[:tokenLen]
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed() {
		return ErrClosed
	}
	k.spec.ID, k.asked, k.offer, k.unsure, k.deadline = id, c.now(), offer{}, false, 0
	k.checks = c.checks
	c.claims[id] = k
	c.pending.Add(1)
	return nil
}

// obtain makes the claim a hold, or says why not.
func (c *Client) obtain(ctx context.Context, k *claim, start instant) error {
	for patience := pauseWait; ; {
		var status driver.Status
		err := c.resend(ctx, func() (err error) {
			status, err = c.ask(ctx, k)
			return err
		})
		switch {
		case err != nil || status.Fence != 0:
			return err
		case k.wake != nil:
			return c.wait(ctx, k, start)
		case status.Pause == 0:
			return &BusyError{Holders: describe(status.Holders)}
		case status.Pause > patience:
			return pauseError(status)
		}
		patience -= status.Pause
		select {
		case <-time.After(status.Pause):
		case <-ctx.Done():
			return because(pauseError(status), ctx.Err())
		case <-c.open.Done():
			return ErrClosed
		}
	}
}

// ask makes one request. If that is granted, the claim holds.
func (c *Client) ask(ctx context.Context, k *claim) (driver.Status, error) {
	sent := c.now()
	status, err := c.session.Acquire(ctx, k.spec, k.wake != nil)
	return status, c.answered(ctx, k, sent, status, err)
}

// answered acts on the result of a request that was sent at sent.
func (c *Client) answered(ctx context.Context, k *claim, sent instant, status driver.Status, err error) error {
	// ctx may be an overdue hold's, whose Err takes c.mu.
	unsure := err != nil && (errors.Is(err, ErrUnavailable) || ctx.Err() != nil)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err != nil:
		k.unsure = k.unsure || unsure
	case status.Fence != 0:
		err = k.begin(status.Fence, sent, status.Until.Sub(c.epoch))
	case k.wake != nil:
		c.takePlace(k, status)
	}
	return err
}

func pauseError(s driver.Status) error {
	return fmt.Errorf("%w: %s, and grants nothing for another %v", ErrUnavailable, s.PauseReason, s.Pause.Round(100*time.Millisecond))
}
