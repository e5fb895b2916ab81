package baton

import (
	"context"
	"testing"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/faulty"
)

// inTurn returns the client's hold at the start of a turn, and the calls that wait behind it.
func (r *rig) inTurn(waiters int, opts ...Option) (*Hold, []func() (*Hold, error)) {
	r.Helper()
	h := r.lock(r.rival)
	var calls []func() (*Hold, error)
	for range 3 + waiters {
		calls = append(calls, r.queue(r.Context(), opts...))
	}
	for _, call := range calls[:3] { // two brief holds make the name hot
		r.is(h.Unlock(r.Context()), nil)
		h = r.granted(call)
	}
	r.pass(0)
	return h, calls[3:]
}

func (r *rig) storeHas(h *Hold) {
	r.Helper()
	info, err := r.rival.Inspect(r.Context(), job)
	if r.is(err, nil); len(info.Holders) != 1 || info.Holders[0].Fence != h.Fence() {
		r.Fatalf("the store has %+v, want fence %d", info.Holders, h.Fence())
	}
}

func TestTurnNeedsNoRequestBetweenItsHolds(t *testing.T) {
	simulate(t, func(r *rig) {
		h, calls := r.inTurn(5)
		r.link.Set(faulty.DelayReply(10 * ms))
		for _, call := range calls {
			r.is(h.Unlock(r.Context()), nil)
			next := r.granted(call)
			equal(r, "the fence rises", next.Fence() > h.Fence(), true)
			h = next
		}
		r.at(0)
		r.is(h.Unlock(r.Context()), nil)
		r.at(10 * ms) // the last release waits for the store
		equal(r, "claims", r.claims(), 0)
		equal(r, "the rival's fence is higher", r.lock(r.rival).Fence() > h.Fence(), true)
		r.pass(time.Second)
		equal(r, "cohorts", r.client.session.Len(), 0)
	})
}

func TestStoreHearsOfATurnWithinMilliseconds(t *testing.T) {
	simulate(t, func(r *rig) {
		h, calls := r.inTurn(1)
		r.is(h.Unlock(r.Context()), nil)
		next := r.granted(calls[0])
		r.pass(5 * ms)
		r.storeHas(next)
		r.pass(time.Minute)
		r.live(next)
	})
}

func TestTokenOfAFinishedHoldCannotBeResumedInATurn(t *testing.T) {
	for _, shownFirst := range []bool{true, false} {
		simulate(t, func(r *rig) {
			h, calls := r.inTurn(1)
			var token string
			if shownFirst {
				token = h.Token()
			}
			r.is(h.Unlock(r.Context()), nil)
			next := r.granted(calls[0])
			if !shownFirst {
				token = h.Token()
			}
			r.is(errorOf(r.rival.Resume(r.Context(), job, token)), ErrNotHeld)
			r.is(r.rival.Unlock(r.Context(), job, token), ErrNotHeld)
			r.pass(5 * ms)
			r.storeHas(next)
		})
	}
}

func TestHoldOfATurnEndsBeforeItsPlaceLapses(t *testing.T) {
	simulate(t, func(r *rig) {
		h, calls := r.inTurn(1, Lease(time.Hour))
		r.link.Set(faulty.Refuse)
		r.is(h.Unlock(r.Context()), nil)
		next := r.granted(calls[0])
		<-next.Context().Done()
		equal(r, "lost in time", time.Since(r.start) < driver.WaiterLife, true)
		r.link.Set(nil)
		r.is(next.Unlock(r.Context()), ErrLost)
		r.pass(time.Second)
		equal(r, "claims", r.claims(), 0)
	})
}

func TestHoldOfATurnRidesOutABriefOutage(t *testing.T) {
	simulate(t, func(r *rig) {
		h, calls := r.inTurn(1)
		r.link.Set(faulty.Refuse)
		r.is(h.Unlock(r.Context()), nil)
		next := r.granted(calls[0])
		r.pass(1500 * ms)
		r.link.Set(nil)
		r.pass(time.Minute)
		r.live(next)
		r.storeHas(next)
	})
}

func TestForcedReleaseEndsATurn(t *testing.T) {
	simulate(t, func(r *rig) {
		h, calls := r.inTurn(2)
		r.is(errorOf(r.rival.ForceUnlock(r.Context(), job, Now())), nil)
		for _, call := range calls {
			next := r.granted(call)
			r.pass(5 * ms)
			r.storeHas(next)
			equal(r, "the fence rises", next.Fence() > h.Fence(), true)
			r.is(next.Unlock(r.Context()), nil)
			h = next
		}
	})
}

func TestInspectIsNotFailedByATurnThatEndsMeanwhile(t *testing.T) {
	simulate(t, func(r *rig) {
		h, calls := r.inTurn(1)
		r.is(h.Unlock(r.Context()), nil)
		next := r.granted(calls[0])
		r.link.Once(faulty.Pass, func(ctx context.Context, request faulty.Request) error {
			r.is(next.Unlock(ctx), nil)
			return request.Send(ctx)
		})
		r.is(errorOf(r.client.Inspect(r.Context(), job)), nil)
	})
}

func TestCloseInATurnLeavesOnlyItsHolder(t *testing.T) {
	simulate(t, func(r *rig) {
		h, calls := r.inTurn(3)
		r.is(h.Unlock(r.Context()), nil)
		next := r.granted(calls[0])
		r.is(r.client.Close(), nil)
		r.is(context.Cause(next.Context()), ErrClosed)
		equal(r, "claims", r.claims(), 1)
		r.is(next.Unlock(r.Context()), nil)
		equal(r, "claims", r.claims(), 0)
	})
}
