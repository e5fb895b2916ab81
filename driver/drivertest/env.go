package drivertest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/faulty"
)

const (
	// name is the lock of every test that needs only one.
	name = "job"
	// patience bounds what should take a moment. It is below the default lease,
	// so that a lock which merely expires does not pass for released.
	patience = 10 * time.Second
	// moment is long enough for something that must not happen to show.
	moment = 300 * time.Millisecond
	// slowAnswer is a Wait within which a healthy store answers, even on a loaded machine.
	slowAnswer = 4 * time.Second
	// rounding is how far a store's clock may be from ours over one test.
	rounding = 25 * time.Millisecond
)

// An env is one test and its store.
type env struct {
	*testing.T
	Harness
	store driver.Store
	lease time.Duration // short, and usable on a loaded machine
}

func (e *env) skipIf(lacks bool, what string) {
	e.Helper()
	if lacks {
		e.Skipf("needs %s", what)
	}
}

// client stands for one process.
func (e *env) client() *baton.Client { return e.clientOf(e.store) }

// linked is client, with a link that can fail.
func (e *env) linked() (*baton.Client, *faulty.Store) {
	link := faulty.Wrap(e.store)
	return e.clientOf(link), link
}

func (e *env) clientOf(s driver.Store) *baton.Client {
	c := baton.New(s)
	e.Cleanup(func() {
		if err := c.Close(); err != nil {
			e.Errorf("Close: %v", err)
		}
	})
	return c
}

func (e *env) ok(err error) {
	e.Helper()
	if err != nil {
		e.Fatalf("unexpected error: %v", err)
	}
}

// is demands that err match all of wants, and no other kind of failure.
func (e *env) is(err error, wants ...error) {
	e.Helper()
	for _, want := range wants {
		if !errors.Is(err, want) {
			e.Fatalf("got error %v, want %v", err, want)
		}
	}
	for _, kind := range []error{baton.ErrBusy, baton.ErrLost, baton.ErrNotHeld, baton.ErrUnavailable, baton.ErrUnsafe} {
		if errors.Is(err, kind) && !errors.Is(errors.Join(wants...), kind) {
			e.Fatalf("error %v also matches %v", err, kind)
		}
	}
}

// take takes the lock, which must be free.
func (e *env) take(c *baton.Client, opts ...baton.Option) *baton.Hold {
	e.Helper()
	h, err := c.TryLock(e.Context(), name, opts...)
	e.ok(err)
	return h
}

func (e *env) busy(c *baton.Client, opts ...baton.Option) {
	e.Helper()
	_, err := c.TryLock(e.Context(), name, opts...)
	e.is(err, baton.ErrBusy)
}

func (e *env) unlock(holds ...*baton.Hold) {
	e.Helper()
	for _, h := range holds {
		e.ok(h.Unlock(e.Context()))
	}
}

func (e *env) inspect(c *baton.Client) baton.Info {
	e.Helper()
	info, err := c.Inspect(e.Context(), name)
	e.ok(err)
	return info
}

func (e *env) live(h *baton.Hold) {
	e.Helper()
	if cause := context.Cause(h.Context()); cause != nil {
		e.Fatalf("the hold has ended: %v", cause)
	}
}

func (e *env) endedWith(h *baton.Hold, want error) {
	e.Helper()
	e.is(context.Cause(h.Context()), want)
}

func (e *env) awaitLoss(h *baton.Hold, limit time.Duration) {
	e.Helper()
	select {
	case <-h.Context().Done():
	case <-time.After(limit):
	}
	e.endedWith(h, baton.ErrLost)
}

func (e *env) fencedAfter(h, earlier *baton.Hold) {
	e.Helper()
	if earlier.Fence() <= 0 || h.Fence() <= earlier.Fence() {
		e.Fatalf("fence %d follows fence %d", h.Fence(), earlier.Fence())
	}
}

func (e *env) notBefore(what string, got, earliest time.Time) {
	e.Helper()
	if early := earliest.Sub(got); early > rounding {
		e.Fatalf("%s came %v too early", what, early)
	}
}

func (e *env) eventually(limit time.Duration, what string, cond func() bool) {
	e.Helper()
	end := time.Now().Add(limit)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(end) {
			e.Fatalf("waited %v for %s", limit, what)
		}
		time.Sleep(pause)
	}
}

// A waiter is a call of Lock on its own goroutine.
type waiter struct {
	cancel context.CancelFunc
	done   chan struct{}
	hold   *baton.Hold
	err    error
	at     time.Time // when Lock returned
}

func (e *env) start(c *baton.Client, opts ...baton.Option) *waiter {
	ctx, cancel := context.WithCancel(e.Context())
	w := &waiter{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(w.done)
		w.hold, w.err = c.Lock(ctx, name, opts...)
		w.at = time.Now()
	}()
	e.Cleanup(func() { <-w.done })
	return w
}

// queue is start, but returns once the waiter is in the queue.
func (e *env) queue(c *baton.Client, opts ...baton.Option) *waiter {
	e.Helper()
	before := len(e.inspect(c).Waiters)
	w := e.start(c, opts...)
	if e.NoOrder {
		e.stillWaiting(w)
	} else {
		e.eventually(patience, "the waiter to join the queue", func() bool { return len(e.inspect(c).Waiters) > before })
	}
	return w
}

func (e *env) stillWaiting(waiters ...*waiter) {
	e.Helper()
	time.Sleep(moment)
	for _, w := range waiters {
		select {
		case <-w.done:
			e.Fatalf("Lock returned too early, with error %v", w.err)
		default:
		}
	}
}

func (e *env) result(w *waiter) error {
	e.Helper()
	select {
	case <-w.done:
	case <-time.After(patience + e.lease):
		e.Fatal("Lock has not returned")
	}
	return w.err
}

func (e *env) granted(w *waiter) *baton.Hold {
	e.Helper()
	e.ok(e.result(w))
	return w.hold
}

// eachMode calls test with the option of every mode that the store has. Each
// of them conflicts with an exclusive hold.
func (e *env) eachMode(test func(mode baton.Option)) {
	test(nil)
	if !e.NoShared {
		test(baton.Shared())
	}
	if !e.NoPermits {
		test(baton.Permits(1, 2))
	}
}
