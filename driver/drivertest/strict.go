package drivertest

import (
	"context"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/faulty"
)

// strictTests run only with Harness.Strict.
var strictTests = []func(*env){
	repeatedAcquireRestoresLifeButNotMinimumHold,
	repeatedAcquireRevivesNoMinimumHold,
	waiterHearsThatOnlyAMinimumHoldIsLeft,
	waiterHearsOfTheMinimumHoldOfTheWaiterAhead,
	waiterHearsOfAShortHoldThatWasHandedOver,
	waiterHearsThatAMinimumHoldWasRevoked,
	waiterHearsWhatTheOneThatGaveUpKnew,
	waiterHearsWhatTheOneThatGotAPermitKnew,
}

// soon ends before a waiter's next heartbeat would have told it so.
const soon = driver.Heartbeat - 100*time.Millisecond

func (e *env) onlyHolder(s driver.Session) driver.Entry {
	e.Helper()
	q, err := s.Inspect(e.Context(), name)
	if err != nil || len(q.Holders) != 1 {
		e.Fatalf("holders are %+v with error %v, want one", q.Holders, err)
	}
	return q.Holders[0]
}

func repeatedAcquireRestoresLifeButNotMinimumHold(e *env) {
	s, c := e.session(), e.claim()
	c.Fixed, c.MinHold = true, time.Hour
	// Counted from before the first request, since a store's estimate of its server's clock lags by up to that request's time.
	earliestEnd := time.Now().Add(moment + c.Life)
	e.held(s, c)
	time.Sleep(moment)
	e.held(s, c)
	got := e.onlyHolder(s)
	if least := time.Until(earliestEnd) - rounding; got.Left < least {
		e.Errorf("the hold has %v left, want %v at least", got.Left, least)
	}
	if most := c.MinHold - moment + rounding; got.MinHold > most || got.MinHold < c.MinHold-patience {
		e.Errorf("the minimum hold has %v left, want just under %v", got.MinHold, most)
	}
}

func repeatedAcquireRevivesNoMinimumHold(e *env) {
	s, c := e.session(), e.claim()
	c.MinHold = moment
	e.held(s, c)
	time.Sleep(moment + 2*rounding)
	for range 2 { // the first may drop what the store knows of the minimum hold
		e.held(s, c)
		if left := e.onlyHolder(s).MinHold; left > 0 {
			e.Fatalf("a minimum hold that had ended has %v left", left)
		}
	}
}

// withoutHeartbeats is a client that skips its heartbeats. It gets a lock only if the store
// tells it to ask, or when to, so these tests need no stopwatch.
func (e *env) withoutHeartbeats() *baton.Client {
	c, link := e.linked()
	link.Set(func(ctx context.Context, r faulty.Request) error {
		err := r.Send(ctx)
		if r.Op == faulty.Acquire && r.Status.Recheck >= driver.Heartbeat {
			r.Status.Recheck = time.Hour
		}
		return err
	})
	return c
}

func waiterHearsThatOnlyAMinimumHoldIsLeft(e *env) {
	a, b := e.client(), e.withoutHeartbeats()
	e.eachMode(func(mode baton.Option) {
		start := time.Now()
		h := e.take(a, mode, baton.HoldAtLeast(soon))
		w := e.queue(b)
		e.unlock(h)
		e.unlock(e.granted(w))
		e.notBefore("the end of the minimum hold", w.at, start.Add(soon))
	})
}

func waiterHearsOfTheMinimumHoldOfTheWaiterAhead(e *env) {
	e.skipIf(e.NoOrder, "order")
	h := e.take(e.client())
	first, second := e.queue(e.client(), baton.HoldAtLeast(soon)), e.queue(e.withoutHeartbeats())
	e.unlock(h)
	e.unlock(e.granted(first))
	e.granted(second)
}

func waiterHearsOfAShortHoldThatWasHandedOver(e *env) {
	e.skipIf(e.NoOrder, "order")
	h := e.take(e.client())
	e.queue(e.client(), baton.TTL(soon))
	second := e.queue(e.withoutHeartbeats())
	e.unlock(h)
	e.granted(second)
}

func waiterHearsThatAMinimumHoldWasRevoked(e *env) {
	a, link := e.linked()
	h := e.take(a, baton.Lease(e.lease), baton.HoldAtLeast(time.Hour))
	link.Sever()
	time.Sleep(e.lease - soon)
	c := e.withoutHeartbeats()
	w := e.queue(c)
	e.force(c, h)
	e.granted(w)
}

func waiterHearsWhatTheOneThatGaveUpKnew(e *env) {
	e.skipIf(e.NoOrder, "order")
	h := e.take(e.client(), baton.HoldAtLeast(soon))
	first, second := e.queue(e.client()), e.queue(e.withoutHeartbeats())
	e.unlock(h)
	first.cancel()
	if e.result(first) == nil { // the machine was slow
		e.unlock(first.hold)
	}
	e.granted(second)
}

func waiterHearsWhatTheOneThatGotAPermitKnew(e *env) {
	e.skipIf(e.NoOrder || e.NoPermits, "order and permits")
	c, permit := e.client(), baton.Permits(1, 2)
	lasting := e.take(c, permit, baton.HoldAtLeast(soon))
	plain := e.take(c, permit)
	ahead := e.queue(e.client(), permit)
	first, second := e.queue(e.client(), permit), e.queue(e.withoutHeartbeats(), permit)
	e.unlock(plain)
	// A store may have a shortcut for passing on a permit that was just handed over.
	e.unlock(lasting, e.granted(ahead))
	e.granted(first)
	e.granted(second)
}
