package drivertest

import (
	"context"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
)

var timeTests = []func(*env){
	handedOverTTLIsWhole,
	minimumHoldSurvivesACrash,
	extendLengthensAndNeverShortens,
	minimumHoldSurvivesUnlock,
	minimumHoldCountsFromTheGrant,
	maximumHoldEndsAHungHolder,
	lateHolderCannotTouchItsSuccessor,
	waitGivesUpAsBusy,
	longestDurationsWork,
}

func waitGivesUpAsBusy(e *env) {
	h, c := e.take(e.client()), e.client()
	start := time.Now()
	_, err := c.TryLock(e.Context(), name, baton.Wait(slowAnswer))
	e.is(err, baton.ErrBusy)
	e.notBefore("giving up", time.Now(), start.Add(slowAnswer))

	ctx, cancel := context.WithTimeout(e.Context(), e.lease/2)
	defer cancel()
	e.is(c.Do(ctx, name, func(context.Context, *baton.Hold) error {
		e.Error("Do called its function without the lock")
		return nil
	}), baton.ErrBusy, context.DeadlineExceeded)

	// A call that gives up can return before its claim is gone, and queue counts waiters.
	e.eventually(patience, "those that gave up to leave", func() bool { return len(e.inspect(c).Waiters) == 0 })
	w := e.queue(c, baton.Wait(patience))
	e.unlock(h)
	e.granted(w)
}

func lateHolderCannotTouchItsSuccessor(e *env) {
	a, b := e.client(), e.client()
	start := time.Now()
	old := e.take(a, baton.TTL(e.lease), baton.HoldAtLeast(e.lease/2))
	w := e.start(b, baton.TTL(time.Minute))
	h := e.granted(w)
	e.notBefore("the end of the TTL", w.at, start.Add(e.lease))
	e.endedWith(old, baton.ErrLost)
	e.fencedAfter(h, old)

	e.is(old.Extend(e.Context(), time.Hour), baton.ErrLost)
	e.is(old.Unlock(e.Context()), baton.ErrLost)
	e.is(a.Unlock(e.Context(), name, old.Token()), baton.ErrNotHeld)
	_, err := a.Resume(e.Context(), name, old.Token())
	e.is(err, baton.ErrNotHeld)
	e.leftAbout(a, time.Minute)
	e.unlock(h)
}

// leftAbout demands one holder, that had want left a moment ago.
func (e *env) leftAbout(c *baton.Client, want time.Duration) {
	e.Helper()
	holders := e.inspect(c).Holders
	if len(holders) != 1 || holders[0].Left > want+rounding || holders[0].Left < want-patience {
		e.Fatalf("holders are %v, want one with %v left", holders, want)
	}
}

func handedOverTTLIsWhole(e *env) {
	a := e.client()
	h := e.take(a)
	c, link := e.linked()
	w := e.queue(c, baton.TTL(time.Minute))
	e.unlock(h)
	h = e.granted(w)
	link.Sever()
	time.Sleep(max(driver.WaiterLife, e.lease) + moment)
	e.busy(a)
	e.live(h)
}

func extendLengthensAndNeverShortens(e *env) {
	c := e.client()
	h := e.take(c, baton.TTL(e.lease))
	e.ok(h.Extend(e.Context(), time.Minute))
	e.ok(h.Extend(e.Context(), time.Second))
	e.leftAbout(c, time.Minute)
	time.Sleep(e.lease + moment)
	e.live(h)
	e.busy(c)
	e.unlock(h)
	e.is(h.Extend(e.Context(), time.Minute), baton.ErrNotHeld)
	e.take(c)
}

func minimumHoldSurvivesUnlock(e *env) {
	c, start := e.client(), time.Now()
	h := e.take(c, baton.HoldAtLeast(e.lease))
	e.unlock(h)
	_, err := c.Resume(e.Context(), name, h.Token())
	e.is(err, baton.ErrNotHeld)
	e.ok(c.Close())
	w := e.start(e.client())
	e.fencedAfter(e.granted(w), h)
	e.notBefore("the end of the minimum hold", w.at, start.Add(e.lease))
}

func minimumHoldCountsFromTheGrant(e *env) {
	a := e.client()
	h := e.take(a)
	w := e.queue(e.client(), baton.HoldAtLeast(time.Second))
	time.Sleep(time.Second)
	freed := time.Now()
	e.unlock(h)
	e.unlock(e.granted(w))
	w = e.start(a)
	e.granted(w)
	e.notBefore("the end of the minimum hold", w.at, freed.Add(time.Second))
}

func minimumHoldSurvivesACrash(e *env) {
	c, link := e.linked()
	start := time.Now()
	e.take(c, baton.Lease(e.lease), baton.HoldAtLeast(2*e.lease))
	link.Sever()
	w := e.start(e.client())
	e.granted(w)
	e.notBefore("the end of the minimum hold", w.at, start.Add(2*e.lease))
}

func maximumHoldEndsAHungHolder(e *env) {
	start := time.Now()
	hung := e.take(e.client(), baton.HoldAtMost(e.lease))
	e.ok(hung.Extend(e.Context(), time.Hour))
	w := e.start(e.client())
	e.granted(w)
	e.endedWith(hung, baton.ErrLost)
	e.notBefore("the end of the maximum hold", w.at, start.Add(e.lease))
	e.is(hung.Unlock(e.Context()), baton.ErrLost)
}

func longestDurationsWork(e *env) {
	const longest = 10 * 365 * 24 * time.Hour
	c := e.client()
	h := e.take(c, baton.Lease(longest), baton.HoldAtMost(longest), baton.Wait(longest))
	e.unlock(h)
	h = e.take(c, baton.TTL(longest), baton.HoldAtLeast(longest))
	e.ok(h.Extend(e.Context(), longest))
	e.unlock(h)
	e.leftAbout(c, longest)
	e.force(c, h)
	e.take(c)
}
