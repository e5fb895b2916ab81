package baton

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/driver"
)

// A claim is the client's side of a driver.Claim, from the first request to the
// release. Client.mu guards it once it is in Client.claims.
type claim struct {
	client *Client
	terms  terms
	spec   driver.Claim
	unsure bool // some request's outcome is unknown

	// While it waits.
	asked  instant       // when its first request was sent
	wake   chan struct{} // nil if it does not queue
	place  *list.Element // in its line
	ticket int64
	checks uint64 // Client.checks before its first request
	offer  offer

	// While it holds.
	granted  instant
	deadline instant      // nobody else can have the lock before this
	ends     atomic.Int64 // the instant when its contexts end
	renewAt  instant
	doubted  instant // only a renewal sent since then answers the store's last Check
	renewing int     // renewals in flight
	slot     int     // one more than its index in the schedule; zero when not holding
	hold     Hold
	nested   []*Hold // the re-entries that are not unlocked
	unused   bool    // no caller ever had it

	observation Observation // until it is told of the end

	// Once it has ended.
	cause     error
	releasing sync.Mutex // serialises Unlock and guards the next three
	tried     bool       // a release may have reached the store
	released  bool
	outcome   error
}

// An offer is word that a waiting claim was granted.
type offer struct {
	fence int64
	until instant
}

// margin is the part of a lease that the holder does not use. It covers clocks
// that run at different rates, and a timer that fires late.
func margin(d time.Duration) time.Duration {
	return min(d/4, d/100+20*time.Millisecond)
}

// describe completes a new claim from its terms.
func (k *claim) describe(ctx context.Context, name string) {
	t := &k.terms
	k.spec = driver.Claim{
		Name: name, Owner: k.client.owner,
		Mode: t.mode, Permits: t.permits, Limit: t.limit,
		Life: k.storeLife(t.life, 0), Fixed: t.fixed, MinHold: t.atLeast,
	}
	k.spec.Owner.Label = t.label
	k.hold = Hold{claim: k, parent: ctx, mode: t.mode}
	if t.wait != 0 {
		k.wake = make(chan struct{}, 1)
	}
}

func (k *claim) holding() bool { return k.slot != 0 }

// storeLife is how long to ask the store to keep the claim, held for so long
// already, so that it can be used for d but not beyond its maximum hold.
func (k *claim) storeLife(d, held time.Duration) time.Duration {
	if most := k.terms.atMost; most > 0 {
		return min(d, max(most-held, 0)+margin(2*most))
	}
	return d
}

// begin turns a grant, asked for at sent, into a hold.
func (k *claim) begin(fence int64, sent, until instant) error {
	c := k.client
	now := c.now()
	if c.closed() {
		return ErrClosed
	}
	k.granted = sent
	k.advance(sent, until, now)
	if now >= instant(k.ends.Load()) {
		if lease := until - sent; k.terms.grace > 0 && lease < k.spec.Life && lease-margin(lease) <= k.terms.grace {
			return fmt.Errorf("%w: it grants a lease of only %v, and a grace of %v leaves nothing of that", ErrUnsupported, lease.Round(time.Millisecond), k.terms.grace)
		}
		return errSlow
	}
	k.spec.Fence = fence
	c.leaveLine(k)
	c.schedule.add(k, now)
	return nil
}

// advance records that a request sent at sent keeps the claim until until.
func (k *claim) advance(sent, until, now instant) {
	// The floor keeps the checks of a TTL hold from wearing its margin away.
	k.deadline = max(k.deadline, until-margin(max(until-now, min(k.spec.Life, time.Second))))
	lease := min(k.terms.life, until-sent) // a store may grant less than was asked
	if k.terms.atMost > 0 && k.deadline >= k.granted+k.terms.atMost {
		k.deadline, lease = k.granted+k.terms.atMost, k.terms.life
	}
	if k.terms.fixed {
		lease = k.terms.life
	}
	k.ends.Store(int64(k.deadline - k.terms.grace))
	if sent >= k.doubted {
		k.renewAt = sent + renewalInterval(lease, k.terms.grace)
	}
}

// expire ends the hold if its time is up.
func (k *claim) expire(now instant) {
	if k.cause != nil || now < instant(k.ends.Load()) {
		return
	}
	switch {
	case k.terms.atMost > 0 && k.deadline == k.granted+k.terms.atMost:
		k.end(errOverstay)
	case k.terms.fixed:
		k.end(errExpired)
	default:
		k.end(errUnrenewed)
	}
}

// lose ends the hold on the store's word.
func (k *claim) lose(err error, now instant) {
	if !errors.Is(err, driver.ErrRevoked) {
		k.deadline = min(k.deadline, now)
	}
	k.end(err)
}

// end stops the renewals and ends the context. It leaves the claim in the
// store, since the work may still be running.
func (k *claim) end(cause error) {
	if k.cause != nil {
		return
	}
	c := k.client
	k.cause = cause
	c.schedule.remove(k)
	delete(c.claims, k.spec.ID)
	k.hold.cancel(cause)
	for _, h := range k.nested {
		h.cancel(cause)
	}
	k.reportEnd()
	if errors.Is(cause, ErrLost) && !errors.Is(cause, errExpired) && c.log.Enabled(context.Background(), logLevel) {
		go c.log.Log(context.Background(), logLevel, "baton: hold lost", "name", k.spec.Name, "fence", k.spec.Fence, "cause", cause)
	}
}
