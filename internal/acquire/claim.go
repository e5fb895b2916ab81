package acquire

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/lease"
	"github.com/batonlock/baton/internal/resend"
)

const (
	// IDLength is the length of a claim's id: the start of a crypto/rand.Text.
	IDLength = 26
	// pauseWait is how long a try waits for a store that has paused its grants.
	pauseWait = driver.MaxPause + driver.DefaultLease
)

// A claim is a request for one name, and what its answers imply for the clean-up.
type claim struct {
	driver.Claim
	queues bool
	stored bool // the store may have it
	unsure bool // a request for it may still be on its way
}

// NewID returns an id that no claim has.
func NewID() string { return rand.Text()[:IDLength] }

func (c *Call) newClaim(name string) driver.Claim {
	claim := c.Claim
	claim.Name, claim.ID, claim.Life = name, NewID(), c.Terms.StoreLife(c.Terms.Life, 0)
	return claim
}

// note records the result of a request.
func (k *claim) note(ctx context.Context, status *driver.Status, err error) {
	switch {
	case err == nil:
		k.Fence, k.stored = status.Fence, status.Fence != 0 || k.queues || k.unsure
	case !errors.Is(err, driver.ErrNotSent):
		k.stored, k.unsure = true, k.unsure || errors.Is(err, driver.ErrUnavailable) || ctx.Err() != nil
	}
}

// take adds a lease on name to the call, or leaves nothing of its claim.
func (c *Call) take(ctx context.Context, name string) (err error) {
	k := claim{Claim: c.newClaim(name), queues: c.Wait != 0}
	c.FailedName = name
	if k.queues {
		c.waiters.Add(&c.waiter, k.ID, c.earliest())
		err = c.queue(ctx, &k)
		c.waiter.Remove()
	} else {
		err = c.try(ctx, &k)
	}
	if err != nil {
		c.abandon(&k)
	}
	if errors.Is(err, driver.ErrLost) {
		return errLostEarly
	}
	return err
}

// earliest returns a time no later than the next request, without reading the clock
// again for the first.
func (c *Call) earliest() time.Time {
	if c.asked.IsZero() {
		return c.began
	}
	return time.Now()
}

func (c *Call) abandon(k *claim) {
	if k.stored {
		c.discard(k.Claim, k.unsure)
	}
}

// try waits for no holder, but does wait out a pause of the store.
func (c *Call) try(ctx context.Context, k *claim) error {
	for patience := pauseWait; ; {
		status, err := c.askFirst(ctx, k)
		switch {
		case err != nil || status.Fence != 0:
			return err
		case status.Pause == 0:
			return &Busy{status.Holders}
		}
		// It asks again on the way, since the pause may end early or turn out to be a fault.
		nap := min(status.Pause, driver.Heartbeat)
		if patience -= nap; status.Pause > patience || !c.sleep(ctx, nap) {
			return paused(&status)
		}
	}
}

// queue joins the store's queue, and sleeps until the claim holds or the call ends.
func (c *Call) queue(ctx context.Context, k *claim) error {
	if status, err := c.askFirst(ctx, k); err != nil || status.Fence != 0 {
		return err
	}
	c.waited = true
	var timeUp, retry <-chan time.Time
	if left, limited := c.timeLeft(); limited {
		timeUp = time.After(left)
	}
	for {
		select {
		case <-c.waiter.Woken():
		case <-retry:
		case <-timeUp:
			return c.whyBlocked()
		case <-ctx.Done():
			return c.whyBlocked()
		case <-c.open.Done():
			return lease.ErrClosed
		}
		if c.takeGrant(k) {
			return nil
		}
		switch granted, err := c.poll(ctx, k); {
		case granted:
			return nil
		case err == nil:
			retry = nil
		case errors.Is(err, resend.ErrInterrupted):
			return c.whyBlocked()
		case c.waitsThrough(err):
			c.waiter.Failed(err)
			retry = time.After(resend.OutagePoll)
		default:
			return err
		}
	}
}

// whyBlocked says why a claim that is in the queue does not hold.
func (c *Call) whyBlocked() error {
	holders, err := c.waiter.BlockedBy()
	if err != nil {
		return err
	}
	return &Busy{holders}
}

// takeGrant starts the lease on the store's notification alone, if that is enough.
func (c *Call) takeGrant(k *claim) bool {
	grant := c.waiter.TakeGrant()
	// A notified grant has only the waiter's short deadline. A TTL, a grace or a minimum hold needs
	// the full one from an Acquire, and so does a grant that has under a third of it left.
	if grant.Fence == 0 || c.Terms.Fixed || c.Terms.Grace > 0 || k.MinHold > 0 {
		return false
	}
	c.asked = time.Now()
	return grant.Until.Sub(c.asked) >= min(k.Life, driver.WaiterLife)/3 && c.start(k, grant, true) == nil
}

// askFirst is ask, sent again if its outcome is unknown.
func (c *Call) askFirst(ctx context.Context, k *claim) (status driver.Status, err error) {
	err = resend.Reason(ctx, func() (err error) {
		status, err = c.ask(ctx, k)
		return err
	})
	return status, err
}

// poll is ask for a claim in the queue. Whatever ends the wait cuts it short.
func (c *Call) poll(ctx context.Context, k *claim) (granted bool, err error) {
	var cancel context.CancelFunc
	if left, limited := c.timeLeft(); limited {
		ctx, cancel = context.WithTimeout(ctx, left)
	} else {
		ctx, cancel = context.WithCancel(ctx)
	}
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()
	status, err := c.ask(ctx, k)
	if err != nil && ctx.Err() != nil {
		return false, resend.ErrInterrupted
	}
	return err == nil && status.Fence != 0, err
}

// ask makes one request. If that is granted, the call has the lease.
func (c *Call) ask(ctx context.Context, k *claim) (driver.Status, error) {
	request := k.Claim
	request.Fence, c.asked = 0, c.earliest()
	status, err := c.session.Acquire(ctx, request, k.queues, !k.stored)
	k.note(ctx, &status, err)
	if status.Pause > 0 && c.Paused != nil {
		c.Paused(status.Pause)
	}
	switch {
	case err != nil:
	case status.Fence != 0:
		err = c.start(k, status.Grant, false)
	case k.queues:
		c.answered = true
		c.waiter.Refused(k.Name, &status, paused(&status))
	}
	return status, err
}

// start turns the grant of the last request into the call's next lease.
func (c *Call) start(k *claim, grant driver.Grant, handedOver bool) error {
	k.Fence = grant.Fence
	l := new(lease.Lease)
	err := c.keeper.Start(l, &lease.Grant{
		Claim: k.Claim, Terms: c.Terms, Sent: c.asked, Until: grant.Until, Unsure: k.unsure, HandedOver: handedOver,
	}, nil)
	if err == nil {
		c.answered, c.Leases = true, append(c.Leases, l)
	}
	return err
}

// paused returns the error for a store that grants nothing for now, or nil.
func paused(s *driver.Status) error {
	if s.Pause == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s, and grants nothing for another %v", driver.ErrUnavailable, s.PauseReason, s.Pause.Round(100*time.Millisecond))
}
