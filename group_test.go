package baton

import (
	"context"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/acquire"
	"github.com/batonlock/baton/internal/faulty"
)

// pair has job last in sorted order.
var pair = []string{job, "first"}

func TestLockAllRefusesBadInputBeforeAskingTheStore(t *testing.T) {
	simulate(t, func(r *rig) {
		r.is(errorOf(r.client.LockAll(r.Context(), nil)), ErrInvalid)
		r.is(errorOf(r.client.LockAll(r.Context(), []string{"a", "\xff"})), ErrInvalid)
		r.is(errorOf(r.client.LockAll(r.Context(), pair, Wait(-1))), ErrInvalid)
		equal(r, "acquires", r.link.Calls(faulty.Acquire), 0)
	})
}

func TestLockAllSharesOneWait(t *testing.T) {
	simulate(t, func(r *rig) {
		r.is(errorOf(r.rival.Lock(r.Context(), "first", TTL(2*time.Second))), nil)
		r.lock(r.rival)
		r.is(errorOf(r.client.LockAll(r.Context(), pair, Wait(3*time.Second))), ErrBusy)
		r.at(3 * time.Second)
		r.forgotten(r.client)
	})
}

func TestLockAllCountsTheTTLFromTheEndOfTheWait(t *testing.T) {
	// The first name runs out during the longer wait, and is taken again.
	for _, wait := range []time.Duration{5 * time.Second, 25 * time.Second} {
		simulate(t, func(r *rig) {
			r.lock(r.rival, TTL(wait))
			g, err := r.client.LockAll(r.Context(), pair, TTL(10*time.Second))
			r.is(err, nil)
			r.pass(9800 * ms)
			r.is(g.Context().Err(), nil)
			r.pass(200 * ms)
			equal(r, "cause", context.Cause(g.Context()), ErrLost)
		})
	}
}

func TestCancelledLockAllDoesNotWaitForASilentStore(t *testing.T) {
	simulate(t, func(r *rig) {
		r.lock(r.rival)
		time.AfterFunc(100*ms, func() { r.link.Set(faulty.Swallow(3 * time.Second)) })
		r.is(errorOf(r.client.LockAll(r.within(200*ms), pair)), context.DeadlineExceeded)
		r.at(200*ms + acquire.CleanUpWait)
		r.link.Set(nil)
		r.pass(4 * time.Second)
		r.is(errorOf(r.rival.TryLock(r.Context(), "first")), nil)
	})
}

func TestGroupOutlivesItsWaitAndOwnsEveryName(t *testing.T) {
	simulate(t, func(r *rig) {
		g, err := r.client.LockAll(r.within(time.Second), pair)
		r.is(err, nil)
		r.pass(time.Minute)
		for _, name := range pair {
			r.is(errorOf(r.client.TryLock(g.Context(), name)), ErrDeadlock)
		}
		inner, err := r.client.TryLockAll(g.Context(), pair, Reentrant())
		r.is(err, nil)
		r.is(inner.Unlock(r.Context()), nil)
		r.is(g.Context().Err(), nil)
		equal(r, "a stranger's fence", g.Fence("stranger"), 0)
		r.is(g.Unlock(r.Context()), nil)
		r.is(g.Context().Err(), context.Canceled)
		r.forgotten(r.client)
	})
}

func TestGroupThatWasRefusedOnASlowLinkIsBusy(t *testing.T) {
	simulate(t, func(r *rig) {
		r.lock(r.rival)
		r.link.Set(faulty.DelayReply(600 * ms))
		r.is(errorOf(r.client.LockAll(r.Context(), []string{"a", job}, Wait(300*ms))), ErrBusy)
	})
}
