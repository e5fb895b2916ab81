// Package acquire takes a call for one or more locks from its first request to its
// leases. A call that fails leaves nothing held or queued.
package acquire

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/lease"
	"github.com/batonlock/baton/internal/release"
	"github.com/batonlock/baton/internal/resend"
	"github.com/batonlock/baton/internal/turn"
	"github.com/batonlock/baton/internal/waitlist"
)

const (
	// Forever is the Wait of a call that only its context bounds.
	Forever = time.Duration(-1)
	// CleanUpWait is how long a call that must end waits for its claims to be gone.
	CleanUpWait = 25 * time.Millisecond
	// FirstRequestWait is the time that even the shortest Wait gives the store.
	FirstRequestWait = time.Second
)

// errLostEarly has a call start again, under new ids.
var errLostEarly = fmt.Errorf("%w: the lock was lost before the caller had it", driver.ErrUnavailable)

// Busy is the error of a call that holders were in the way of.
type Busy struct{ Holders []driver.Entry }

func (*Busy) Error() string { return "lock busy" }

// An Acquirer serves the calls of one client. It is safe for concurrent use.
type Acquirer struct {
	// Paused, if set, is given each Status.Pause that is not zero.
	Paused func(time.Duration)

	open     context.Context
	session  *turn.Session
	waiters  *waitlist.Lists
	keeper   *lease.Keeper
	releases *release.Retrier

	calls    atomic.Int64              // under way
	idle     chan struct{}             // tells Drain that calls has reached zero
	silentAt atomic.Pointer[time.Time] // when a call last gave up on a store that said nothing
}

// New returns an Acquirer on the client's other parts. open ends when the client closes.
func New(open context.Context, s *turn.Session, w *waitlist.Lists, k *lease.Keeper, r *release.Retrier) *Acquirer {
	return &Acquirer{open: open, session: s, waiters: w, keeper: k, releases: r, idle: make(chan struct{}, 1)}
}

// A Call is one request for locks. The client has validated it.
type Call struct {
	Names []string     // sorted and distinct
	Claim driver.Claim // for each of them, but for Name, ID and Life
	Terms lease.Terms
	Wait  time.Duration // zero for a try
	// Spent is how much of Wait has gone already. Unless it is zero, the store has answered.
	Spent time.Duration

	// Leases has the result: one for each name, in order.
	Leases []*lease.Lease
	// FailedName is the name that an error is about.
	FailedName string

	*Acquirer
	began    time.Time
	asked    time.Time // when the last request was sent
	answered bool      // the store has granted or refused one of its claims
	waited   bool      // the store has said that one of its claims must wait
	waiter   waitlist.Waiter
	cleanUps []<-chan struct{}
}

// Acquire gets all the locks of the call, or none. The error does not match that of
// ctx: it is why the call had not succeeded by then, or resend.ErrInterrupted.
func (a *Acquirer) Acquire(ctx context.Context, c *Call) error {
	a.calls.Add(1)
	defer a.done()
	c.Acquirer, c.began, c.FailedName, c.answered = a, time.Now(), c.Names[0], c.Spent > 0
	if c.Wait <= 0 {
		return c.run(ctx)
	}
	bounded, cancel := context.WithTimeout(ctx, max(c.Wait, FirstRequestWait)-c.Spent)
	defer cancel()
	err := c.run(bounded)
	switch {
	case !errors.Is(err, resend.ErrInterrupted) || ctx.Err() != nil:
		return err
	case (c.waited || c.Spent > 0) && time.Since(c.asked) < FirstRequestWait:
		return &Busy{} // holders used up the time, and left none for the last request
	}
	a.silentAt.Store(new(time.Now()))
	return waitlist.ErrSilent
}

// run starts again from the first name for as long as that can help.
func (c *Call) run(ctx context.Context) error {
	var backoff resend.Backoff
	for {
		if c.open.Err() != nil {
			return lease.ErrClosed
		}
		err := c.takeAll(ctx)
		if err == nil {
			return nil
		}
		c.giveBack(ctx, err)
		if c.open.Err() != nil {
			return lease.ErrClosed
		}
		if !c.waitsThrough(err) && !errors.Is(err, errLostEarly) {
			return err
		}
		pause, inTime := backoff.Next()
		// It gives up when its retries or its time run out. After Close it goes round once more, for ErrClosed.
		if !inTime && !c.waitsThrough(err) || !c.sleep(ctx, pause) && c.open.Err() == nil {
			return err
		}
	}
}

// waitsThrough reports whether the call goes on waiting after err. A store that is down
// or unsafe from the start may be the wrong one, so the caller is told. One that has
// answered and then fails is likely to recover.
func (c *Call) waitsThrough(err error) bool {
	return c.Wait != 0 && c.answered && resend.IsOutage(err)
}

// timeLeft returns what remains of a positive Wait.
func (c *Call) timeLeft() (left time.Duration, limited bool) {
	if c.Wait <= 0 {
		return 0, false
	}
	return c.Wait - c.Spent - time.Since(c.began), true
}

// sleep reports whether d passed before anything ended the call.
func (c *Call) sleep(ctx context.Context, d time.Duration) bool {
	left, limited := c.timeLeft()
	cut := limited && left <= d
	if cut {
		d = left
	}
	select {
	case <-time.After(d):
		return !cut && ctx.Err() == nil
	case <-ctx.Done():
	case <-c.open.Done():
	}
	return false
}

// discard has a claim that no caller ever had taken out of the store.
func (c *Call) discard(claim driver.Claim, unsure bool) {
	lapses := time.Now().Add(max(claim.Life, claim.MinHold, driver.DefaultLease))
	c.cleanUps = append(c.cleanUps, c.releases.Add(claim, driver.Leave{Unused: true, Unsure: unsure}, lapses))
}

// giveBack discards the leases of a call that has failed with err. It waits only
// briefly for the store, so that the call ends on time. But a try that the store has
// answered waits for the releases, or its leftover claims would make the next try busy.
func (c *Call) giveBack(ctx context.Context, err error) {
	for _, l := range c.Leases {
		_ = l.Stop()
		left := l.ReleaseInfo()
		c.discard(left.Claim, left.Unsure)
	}
	cleanUps := c.cleanUps
	c.Leases, c.cleanUps = c.Leases[:0], nil
	if len(cleanUps) == 0 {
		return
	}
	if c.Wait == 0 && (errors.Is(err, errLostEarly) || !errors.Is(err, driver.ErrUnavailable)) {
		awaitAll(ctx, cleanUps)
	}
	brief, cancel := context.WithTimeout(context.Background(), CleanUpWait)
	defer cancel()
	awaitAll(brief, cleanUps)
}

func awaitAll(ctx context.Context, events []<-chan struct{}) {
	for _, done := range events {
		select {
		case <-done:
		case <-ctx.Done():
			return
		}
	}
}

func (a *Acquirer) done() {
	if a.calls.Add(-1) == 0 && a.open.Err() != nil {
		select {
		case a.idle <- struct{}{}:
		default:
		}
	}
}

// Drain is called when the client closes. It lets the calls under way take their claims out of
// the store, for a second at most, and closes the retrier.
func (a *Acquirer) Drain() {
	limit := FirstRequestWait
	if at := a.silentAt.Load(); at != nil && time.Since(*at) < FirstRequestWait {
		limit = CleanUpWait // a call has just timed out on this store
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	if a.calls.Load() > 0 {
		awaitAll(ctx, []<-chan struct{}{a.idle})
	}
	a.session.Drain(ctx)
	a.releases.Close(ctx)
}
