package drivertest

import (
	"context"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/faulty"
)

var forceTests = []func(*env){
	forcedLockOfADeafHolderPassesOnAfterItsLoss,
	forcedLockIsFreeWhenTheHolderLetsGo,
	forceNowFreesAtOnce,
	forceEndsTTLAndMinimumHoldsAtOnce,
	forceNamesItsHolder,
	forceRevokesEveryReader,
	resentForceSparesTheSuccessor,
	doReportsALossDespiteSuccess,
}

// force demands that ForceUnlock revoke just h.
func (e *env) force(c *baton.Client, h *baton.Hold, opts ...baton.ForceOption) {
	e.Helper()
	revoked, err := c.ForceUnlock(e.Context(), name, opts...)
	e.ok(err)
	if len(revoked) != 1 || revoked[0].Fence != h.Fence() {
		e.Fatalf("revoked %+v, want the holder of fence %d", revoked, h.Fence())
	}
}

func forcedLockIsFreeWhenTheHolderLetsGo(e *env) {
	old, c := e.take(e.client()), e.client()
	w := e.queue(c)
	e.force(c, old)
	e.awaitLoss(old, patience)
	e.stillWaiting(w)
	if holders := e.inspect(c).Holders; len(holders) != 1 || !holders[0].Revoked {
		e.Fatalf("holders are %+v, want a revoked one", holders)
	}
	_, err := c.Resume(e.Context(), name, old.Token())
	e.is(err, baton.ErrNotHeld)
	e.is(old.Unlock(e.Context()), baton.ErrLost)
	e.fencedAfter(e.granted(w), old)
}

func forcedLockOfADeafHolderPassesOnAfterItsLoss(e *env) {
	a, link := e.linked()
	link.Deafen()
	old, c := e.take(a, baton.Lease(e.lease)), e.client()
	e.force(c, old)
	w := e.start(c)
	h := e.granted(w)
	e.endedWith(old, baton.ErrLost)
	e.notBefore("the next hold", w.at, old.Deadline())
	e.fencedAfter(h, old)
}

func forceNowFreesAtOnce(e *env) {
	old, c := e.take(e.client()), e.client()
	e.force(c, old, baton.Now())
	h := e.take(c)
	e.fencedAfter(h, old)
	e.awaitLoss(old, patience)
	e.is(old.Unlock(e.Context()), baton.ErrLost)
	e.unlock(h)
}

func forceEndsTTLAndMinimumHoldsAtOnce(e *env) {
	a, b := e.client(), e.client()
	fixed := e.take(a, baton.TTL(time.Hour))
	e.force(b, fixed)
	least := e.take(a, baton.HoldAtLeast(time.Hour))
	e.awaitLoss(fixed, patience)
	e.unlock(least)
	w := e.queue(b)
	e.force(b, least)
	e.granted(w)
}

func forceNamesItsHolder(e *env) {
	c := e.client()
	_, err := c.ForceUnlock(e.Context(), name)
	e.is(err, baton.ErrNotHeld)
	old := e.take(c)
	e.unlock(old)
	h := e.take(c)
	_, err = c.ForceUnlock(e.Context(), name, baton.IfFence(old.Fence()))
	e.is(err, baton.ErrNotHeld)
	e.ok(h.Extend(e.Context(), time.Second))
	e.force(c, h, baton.IfFence(h.Fence()))
	e.is(h.Unlock(e.Context()), baton.ErrLost)
}

func forceRevokesEveryReader(e *env) {
	e.skipIf(e.NoShared, "shared mode")
	c := e.client()
	readers := []*baton.Hold{e.take(c, baton.Shared()), e.take(e.client(), baton.Shared())}
	revoked, err := c.ForceUnlock(e.Context(), name)
	if err != nil || len(revoked) != len(readers) {
		e.Fatalf("revoked %v with error %v, want both readers", revoked, err)
	}
	for _, h := range readers {
		e.awaitLoss(h, patience)
		e.busy(c)
		e.is(h.Unlock(e.Context()), baton.ErrLost)
	}
	e.take(c)
}

func resentForceSparesTheSuccessor(e *env) {
	a := e.client()
	old := e.take(a)
	c, link := e.linked()
	var h *baton.Hold
	link.Once(faulty.Revoke, func(ctx context.Context, r faulty.Request) error {
		e.ok(r.Send(ctx))
		h = e.take(a)
		return faulty.ErrDown
	})
	e.force(c, old, baton.Now())
	e.unlock(h)
}

func doReportsALossDespiteSuccess(e *env) {
	e.is(e.client().Do(e.Context(), name, func(ctx context.Context, h *baton.Hold) error {
		e.force(e.client(), h)
		e.awaitLoss(h, patience)
		e.is(context.Cause(ctx), baton.ErrLost)
		return nil
	}), baton.ErrLost)
	e.take(e.client())
}
