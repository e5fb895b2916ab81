package baton

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	// pauseWait is how long a try waits for a store that has paused its grants.
	pauseWait = driver.WaiterLife + 100*time.Millisecond
	// outagePoll is the pace at which a waiter asks a store that is down.
	outagePoll = 200 * time.Millisecond
	// raiseAfter is how long a handed-over hold runs on its waiter's deadline.
	// Most are unlocked by then, and never cost a renewal.
	raiseAfter = 25 * time.Millisecond
)

// Lock waits for the lock, and returns the hold. ctx bounds the wait, not the
// hold. A store that is down at the start gives [ErrUnavailable]; a caller that
// is already in line waits through an outage.
func (c *Client) Lock(ctx context.Context, name string, opts ...Option) (*Hold, error) {
	h, err := c.acquire(ctx, name, opts, true)
	return h, failed("lock", name, err)
}

// TryLock is like Lock, but returns [ErrBusy] at once unless [Wait] is given.
func (c *Client) TryLock(ctx context.Context, name string, opts ...Option) (*Hold, error) {
	h, err := c.acquire(ctx, name, opts, false)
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

// join is errors.Join, but leaves a lone error as it is, for callers who use ==.
func join(a, b error) error {
	if a == nil {
		return b
	}
	if b == nil {
		return a
	}
	return errors.Join(a, b)
}

func (c *Client) acquire(ctx context.Context, name string, opts []Option, waits bool) (*Hold, error) {
	k := &claim{client: c}
	t := &k.terms
	if err := join(checkName(name), t.apply(opts)); err != nil {
		return nil, err
	}
	if !waits && t.wait == forever {
		t.wait = 0
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if outer := c.heldUnder(ctx, name); outer != nil {
		return outer.claim.reenter(ctx, t)
	}
	k.spec = driver.Claim{
		Name: name, Owner: c.owner,
		Mode: t.mode, Permits: t.permits, Limit: t.limit,
		Life: k.storeLife(t.life, 0), Fixed: t.fixed, MinHold: t.atLeast,
	}
	k.spec.Owner.Label = t.label
	k.hold = Hold{claim: k, parent: ctx, mode: t.mode}
	if t.wait != 0 {
		k.wake = make(chan struct{}, 1)
	}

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
		if err != nil {
			c.abandon(k, err)
		}
		c.pending.Done()
		if err != nil && c.closed() {
			return ErrClosed
		}
		if !errors.Is(err, ErrLost) {
			return err
		}
		// It was revoked before the caller had it, so queue again under a new id.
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
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err != nil:
		k.unsure = k.unsure || errors.Is(err, ErrUnavailable) || ctx.Err() != nil
	case status.Fence != 0:
		err = k.begin(status.Fence, sent, status.Until.Sub(c.epoch))
	case k.wake != nil:
		c.takePlace(k, status)
	}
	return status, err
}

// wait sleeps in line until the claim holds, or the caller gives up.
func (c *Client) wait(ctx context.Context, k *claim, start instant) error {
	var timeout, retry <-chan time.Time
	if k.terms.wait != forever {
		timer := time.NewTimer(start + k.terms.wait - c.now())
		defer timer.Stop()
		timeout = timer.C
	}
	for {
		select {
		case <-k.wake:
		case <-retry:
		case <-timeout:
			return c.obstacle(k)
		case <-ctx.Done():
			return because(c.obstacle(k), ctx.Err())
		case <-c.open.Done():
			return ErrClosed
		}
		if c.takeOffer(k) {
			return nil
		}
		status, err := c.poll(ctx, k, start)
		switch {
		case errors.Is(err, ErrUnavailable):
			retry = time.After(outagePoll)
		case err != nil || status.Fence != 0:
			return err
		default:
			retry = nil
		}
	}
}

// poll is ask for a claim in line. Whatever ends the wait cuts it short.
func (c *Client) poll(ctx context.Context, k *claim, start instant) (driver.Status, error) {
	limit := maxDuration
	if k.terms.wait != forever {
		limit = start + k.terms.wait - c.now()
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()

	status, err := c.ask(ctx, k)
	switch {
	case err != nil && ctx.Err() != nil:
		return status, ErrUnavailable // says nothing of the store; wait sees what ended
	case errors.Is(err, ErrUnavailable):
		c.mu.Lock()
		c.lines[k.spec.Name].trouble = err
		c.mu.Unlock()
	}
	return status, err
}

// takeOffer begins the hold on the store's word alone, if that is enough for it.
func (c *Client) takeOffer(k *claim) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	o, t, now := k.offer, &k.terms, c.now()
	k.offer = offer{}
	if o.fence == 0 || t.fixed || t.atLeast > 0 || t.grace > 0 || o.until-now < min(k.spec.Life, driver.WaiterLife)/3 {
		return false
	}
	if k.begin(o.fence, now, o.until) != nil {
		return false
	}
	c.schedule.renewBy(k, now+raiseAfter, now)
	return true
}

func pauseError(s driver.Status) error {
	return fmt.Errorf("%w: %s, and grants nothing for another %v", ErrUnavailable, s.PauseReason, s.Pause.Round(100*time.Millisecond))
}
