package baton

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/acquire"
	"github.com/batonlock/baton/internal/faulty"
	"github.com/batonlock/baton/internal/lease"
	"github.com/batonlock/baton/internal/resend"
)

func TestUncontendedCycleIsTwoRequestsAndARefusedTryOne(t *testing.T) {
	simulate(t, func(r *rig) {
		r.is(r.lock(r.client).Unlock(r.Context()), nil)
		r.lock(r.rival)
		r.is(errorOf(r.client.TryLock(r.Context(), job)), ErrBusy)
		r.at(0)
		r.pass(time.Minute)
		equal(r, "acquires", r.link.Calls(faulty.Acquire), 2)
		equal(r, "releases", r.link.Calls(faulty.Release), 1)
		equal(r, "renewals", r.link.Calls(faulty.Renew), 0)
	})
}

func TestWaitEndsOnTimeEvenInAHungRequest(t *testing.T) {
	simulate(t, func(r *rig) {
		r.lock(r.rival)
		r.is(errorOf(r.client.Lock(r.Context(), job, Wait(3*time.Second))), ErrBusy)
		r.at(3 * time.Second)

		result := r.queue(r.Context(), Wait(3*time.Second))
		r.link.Set(faulty.Swallow(time.Minute))
		r.is(errorOf(result()), ErrUnavailable)
		r.at(6*time.Second + acquire.CleanUpWait)
	})
}

func TestStoreThatIsDownIsNeverBusy(t *testing.T) {
	for _, fault := range []faulty.Fault{faulty.Refuse, faulty.Swallow(time.Minute), faulty.Swallow(0)} {
		simulate(t, func(r *rig) {
			r.lock(r.rival)
			r.link.Set(fault)
			_, err := r.client.Lock(r.within(100*ms), job)
			r.is(err, ErrUnavailable, context.DeadlineExceeded)
			equal(r, "busy", errors.Is(err, ErrBusy), false)
		})
	}
}

func TestLastResendKeepsTheContextsError(t *testing.T) {
	simulate(t, func(r *rig) {
		r.link.Once(faulty.Acquire, faulty.Refuse)
		r.link.Once(faulty.Acquire, func(ctx context.Context, _ faulty.Request) error {
			<-ctx.Done()
			return faulty.ErrDown // as a socket's own timeout does
		})
		r.is(errorOf(r.client.Lock(r.within(2*time.Second), job)), ErrUnavailable, context.DeadlineExceeded)
	})
}

func TestResendingIsBrief(t *testing.T) {
	simulate(t, func(r *rig) {
		r.link.Set(faulty.Refuse)
		r.is(errorOf(r.client.Lock(r.Context(), job)), ErrUnavailable)
		r.at(570 * ms)
		equal(r, "requests", r.link.Calls(faulty.Acquire), 7)
	})
}

func TestUnsafeStoreIsNotAskedAgain(t *testing.T) {
	simulate(t, func(r *rig) {
		r.link.Once(faulty.Acquire, func(context.Context, faulty.Request) error { return ErrUnsafe })
		r.is(errorOf(r.client.Lock(r.Context(), job)), ErrUnsafe)
	})
}

func TestWaiterSitsOutAnOutage(t *testing.T) {
	simulate(t, func(r *rig) {
		h := r.lock(r.rival)
		result := r.queue(r.Context())
		r.link.Set(faulty.Refuse)
		r.is(h.Unlock(r.Context()), nil)
		r.pass(time.Minute)
		r.link.Set(nil)
		r.granted(result)
		r.at(driver.Heartbeat + 296*resend.OutagePoll) // the first poll after the minute
	})
}

func TestOnlyTheFirstWaiterPolls(t *testing.T) {
	simulate(t, func(r *rig) {
		const waiters = 50
		r.lock(r.rival)
		first, cancel := context.WithCancel(r.Context())
		r.queue(first)
		for range waiters - 1 {
			r.queue(r.Context())
		}
		r.pass(10 * driver.Heartbeat)
		cancel()
		r.pass(10 * driver.Heartbeat)
		equal(r, "polls", r.link.Calls(faulty.Acquire)-waiters, 20)
		equal(r, "claims", r.claims(), waiters)
	})
}

func TestOnePollFindsEveryGrantThatWasMissed(t *testing.T) {
	simulate(t, func(r *rig) {
		r.link.Deafen()
		h := r.lock(r.rival)
		a, b, c := r.queue(r.Context(), Shared()), r.queue(r.Context(), Shared()), r.queue(r.Context(), Shared())
		r.is(h.Unlock(r.Context()), nil)
		r.granted(a)
		r.granted(b)
		r.granted(c)
		r.at(driver.Heartbeat)
	})
}

func TestWaiterRevokedBeforeItHeldQueuesAgain(t *testing.T) {
	simulate(t, func(r *rig) {
		r.link.Deafen()
		h := r.lock(r.rival)
		result := r.queue(r.Context())
		r.is(h.Unlock(r.Context()), nil)
		revoked, err := r.rival.ForceUnlock(r.Context(), job)
		r.is(err, nil)
		equal(r, "fence is new", r.granted(result).Fence() > revoked[0].Fence, true)
	})
}

func TestTryThatStartsAgainIsNotRefusedByItsOwnClaim(t *testing.T) {
	simulate(t, func(r *rig) {
		r.link.Once(faulty.Acquire, func(ctx context.Context, request faulty.Request) error {
			r.is(request.Send(ctx), nil)
			r.is(errorOf(r.rival.ForceUnlock(ctx, job)), nil)
			return faulty.ErrDown
		})
		r.link.Once(faulty.Release, func(ctx context.Context, request faulty.Request) error {
			time.Sleep(time.Second)
			return request.Send(ctx)
		})
		r.is(errorOf(r.client.TryLock(r.Context(), job)), nil)
		r.at(time.Second)
	})
}

// offer passes the lock to the client's waiter as a store does that sends Granted.
func (r *rig) offer(span time.Duration, opts ...Option) *Hold {
	r.Helper()
	r.link.Deafen()
	h := r.lock(r.rival)
	result := r.queue(r.Context(), opts...)
	r.pass(500 * ms)
	r.is(h.Unlock(r.Context()), nil)
	q, err := r.rival.session.Inspect(r.Context(), job)
	r.is(err, nil)
	r.link.Listener().Granted("unknown", 1, span)
	r.link.Listener().Granted(q.Holders[0].ID, q.Holders[0].Fence, span)
	h = r.granted(result)
	r.at(500 * ms)
	equal(r, "fence", h.Fence(), q.Holders[0].Fence)
	return h
}

func TestOfferSavesTheRoundTripAndIsRaisedToTheLease(t *testing.T) {
	simulate(t, func(r *rig) {
		h := r.offer(driver.WaiterLife)
		equal(r, "requests", r.link.Calls(faulty.Acquire)+r.link.Calls(faulty.Renew), 1)
		r.pass(lease.RaiseAfter)
		equal(r, "time left", time.Until(h.Deadline()), usable)
	})
}

func TestOfferThatIsNeverRaisedEndsBeforeTheWaitersDeadline(t *testing.T) {
	simulate(t, func(r *rig) {
		h := r.offer(driver.WaiterLife)
		r.link.Set(faulty.Refuse)
		r.lostAt(h, 2925300*time.Microsecond)
		r.lock(r.rival)
		r.at(driver.WaiterLife)
	})
}

func TestOfferThatIsNotEnoughIsConfirmedFirst(t *testing.T) {
	for name, c := range map[string]struct {
		span time.Duration
		opt  Option
	}{
		"stale":        {400 * ms, nil},
		"nearly over":  {time.Second, nil},
		"TTL":          {driver.WaiterLife, TTL(time.Minute)},
		"minimum hold": {driver.WaiterLife, HoldAtLeast(time.Minute)},
		"grace":        {driver.WaiterLife, Grace(time.Second)},
	} {
		simulate(t, func(r *rig) {
			r.offer(c.span, c.opt)
			equal(r, name+": acquires", r.link.Calls(faulty.Acquire), 2)
		})
	}
}

// pauseUntil makes the store grant nothing until the clock reads d.
func (r *rig) pauseUntil(d time.Duration) {
	r.link.Set(func(ctx context.Context, req faulty.Request) error {
		left := d - time.Since(r.start)
		if req.Op != faulty.Acquire || left <= 0 {
			return req.Send(ctx)
		}
		*req.Status = driver.Status{Pause: left, PauseReason: "it has just started", Recheck: min(left, driver.Heartbeat)}
		return nil
	})
}

func TestTryWaitsOutAPause(t *testing.T) {
	simulate(t, func(r *rig) {
		r.pauseUntil(driver.MaxPause)
		r.is(errorOf(r.client.Lock(r.Context(), job, Wait(7*time.Second))), ErrUnavailable)
		r.is(errorOf(r.client.TryLock(r.within(time.Second), job)), ErrUnavailable, context.DeadlineExceeded)
		r.at(8 * time.Second)
		r.is(errorOf(r.client.TryLock(r.Context(), job)), nil)
		r.at(driver.MaxPause)
	})
	simulate(t, func(r *rig) {
		r.pauseUntil(time.Hour)
		r.is(errorOf(r.client.TryLock(r.Context(), job)), ErrUnavailable)
		r.at(0)
	})
}

func TestCloseEndsAnAcquireThatIsNotInLine(t *testing.T) {
	simulate(t, func(r *rig) {
		r.pauseUntil(3 * time.Second)
		result := r.queue(r.Context(), Wait(0))
		r.is(r.client.Close(), nil)
		r.is(errorOf(result()), ErrClosed)
		r.at(0)
	})
	simulate(t, func(r *rig) {
		r.link.Set(faulty.Refuse)
		result := r.queue(r.Context())
		r.is(r.client.Close(), nil)
		r.is(errorOf(result()), ErrClosed)
	})
}
