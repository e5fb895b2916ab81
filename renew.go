package baton

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
)

const renewalBatch = 256

// renewalInterval lets a holder hear of a loss within a third of its lease (and
// of the default lease, which is how long a store's guards last), and ride out
// an outage of half its lease as far as its grace allows.
func renewalInterval(lease, grace time.Duration) time.Duration {
	usable := lease - margin(lease) - grace
	d := min(lease/10*3, usable-lease/2-retryInterval(lease)-lease/50)
	d = max(d, min(lease/10, usable/3), time.Millisecond)
	return min(d, driver.DefaultLease/10*3)
}

// retryInterval is the time after which an unanswered renewal is sent again.
// The earlier one stays in flight, and whichever is answered counts.
func retryInterval(lease time.Duration) time.Duration {
	return max(min(lease, driver.DefaultLease)/20, 5*time.Millisecond)
}

// doubt has the hold renewed at once, whatever renewals are in flight.
func (k *claim) doubt(now instant) {
	k.doubted = now
	k.client.schedule.renewBy(k, now, now)
}

// tick ends the holds whose time is up, and starts the renewals that are due.
func (c *Client) tick() {
	c.mu.Lock()
	s, now := &c.schedule, c.now()
	var due []*claim
	for len(s.holds) > 0 {
		k := s.holds[0]
		k.expire(now)
		if !k.holding() {
			continue
		}
		retry := retryInterval(k.terms.life)
		// Renewing a little early makes larger batches.
		if k.renewAt > now+min(retry/2, raiseAfter/5) {
			break
		}
		due = append(due, k)
		k.renewAt = now + retry
		s.holds.fix(k)
	}
	probe := len(s.holds) > 0 && now >= s.probeAt
	if probe {
		s.probeAt = now + probeInterval
	} else if len(s.holds) == 0 {
		s.probeAt = 0
	}
	s.firesAt = 0
	s.arm(now)
	c.mu.Unlock()

	for batch := range slices.Chunk(due, renewalBatch) {
		go func() {
			if err := c.renew(c.open, batch, 0); err != nil && !c.closed() {
				c.log.Log(c.open, logLevel, "baton: renewal failed", "error", err)
				if c.observer != nil {
					c.observer.RenewalFailed(err)
				}
			}
		}()
	}
	if probe {
		c.session.Probe(c.open)
	}
}

// renew renews the claims that still hold, for their lease or for extra if that
// is longer. It returns one of the errors, if there are any.
func (c *Client) renew(ctx context.Context, claims []*claim, extra time.Duration) (err error) {
	batch := make([]driver.Renewal, 0, len(claims))
	c.mu.Lock()
	sent := c.now()
	claims = slices.DeleteFunc(claims, func(k *claim) bool { return !k.holding() })
	for _, k := range claims {
		k.renewing++
		batch = append(batch, k.renewal(extra, sent))
	}
	c.mu.Unlock()
	if len(batch) == 0 {
		return nil
	}

	c.session.Renew(ctx, batch)

	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.now()
	for i, k := range claims {
		r := &batch[i]
		k.renewing--
		k.expire(now)
		switch {
		case errors.Is(r.Err, ErrLost):
			k.lose(r.Err, now)
		case r.Err != nil:
			k.unsure, err = true, r.Err
		case k.holding():
			k.advance(sent, r.Until.Sub(c.epoch), now)
			c.schedule.moved(k, now)
		}
	}
	return err
}

func (k *claim) renewal(extra time.Duration, now instant) driver.Renewal {
	held := now - k.granted
	r := driver.Renewal{Claim: k.spec, For: extra, Left: k.deadline - now}
	r.Claim.MinHold = max(k.spec.MinHold-held, 0)
	if !k.terms.fixed {
		r.For = max(extra, k.terms.life)
	}
	r.For = k.storeLife(r.For, held)
	return r
}
