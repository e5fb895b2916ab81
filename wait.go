package baton

import (
	"context"
	"errors"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	// outagePoll is the pace at which a waiter asks a store that is down.
	outagePoll = 200 * time.Millisecond
	// raiseAfter is how long a handed-over hold runs on its waiter's deadline.
	// Most are unlocked by then, and never cost a renewal.
	raiseAfter = 25 * time.Millisecond
)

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
