package drivertest

import (
	"context"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/faulty"
)

var reentryTests = []func(*env){
	downgradedHoldIsRenewed,
	lastUnlockOfReentriesFreesTheLock,
	readerReentersPastAQueuedWriter,
	lossEndsEveryReentry,
	downgradeAdmitsReadersAndNoWriter,
	renewalThatADowngradeOvertookChangesNothing,
	failedDowngradeCanBeRepeatedOrUnlocked,
	downgradeNeedsSharedMode,
}

func (e *env) reenter(c *baton.Client, outer *baton.Hold, mode baton.Option) *baton.Hold {
	e.Helper()
	h, err := c.TryLock(outer.Context(), name, mode, baton.Reentrant())
	e.ok(err)
	if h.Fence() != outer.Fence() {
		e.Fatalf("re-entry has fence %d, want %d", h.Fence(), outer.Fence())
	}
	return h
}

func lastUnlockOfReentriesFreesTheLock(e *env) {
	c, rival := e.client(), e.client()
	e.eachMode(func(mode baton.Option) {
		for _, order := range [][3]int{{2, 1, 0}, {0, 1, 2}, {0, 2, 1}} {
			holds := []*baton.Hold{e.take(c, mode)}
			for i := range 2 {
				holds = append(holds, e.reenter(c, holds[i], mode))
			}
			for _, i := range order {
				e.live(holds[i])
				e.busy(rival)
				e.busy(c, baton.Reentrant())
				e.unlock(holds[i], holds[i]) // a repeat does not count
				e.endedWith(holds[i], context.Canceled)
			}
			e.unlock(e.take(rival))
		}
	})
}

func readerReentersPastAQueuedWriter(e *env) {
	e.skipIf(e.NoShared, "shared mode")
	c := e.client()
	outer := e.take(c, baton.Shared())
	writer := e.queue(e.client())
	inner := e.reenter(c, outer, baton.Shared())
	_, err := c.Lock(inner.Context(), name, baton.Reentrant(), baton.Wait(patience))
	e.is(err, baton.ErrDeadlock)
	e.unlock(outer, inner)
	e.fencedAfter(e.granted(writer), outer)
}

func lossEndsEveryReentry(e *env) {
	c := e.client()
	outer := e.take(c, baton.Lease(e.lease))
	inner := e.reenter(c, outer, nil)
	e.force(e.client(), outer)
	e.awaitLoss(inner, patience)
	e.endedWith(outer, baton.ErrLost)
	e.is(inner.Unlock(e.Context()), baton.ErrLost)
	e.is(outer.Unlock(e.Context()), baton.ErrLost)
	e.take(c)
}

func downgradeAdmitsReadersAndNoWriter(e *env) {
	e.skipIf(e.NoShared, "shared mode")
	c := e.client()
	h := e.take(c)
	fence := h.Fence()
	reader := e.queue(e.client(), baton.Shared())
	writer := e.queue(e.client())
	e.ok(h.Downgrade(e.Context()))
	e.ok(h.Downgrade(e.Context()))
	e.unlock(e.granted(reader))
	e.stillWaiting(writer)
	e.live(h)
	if holders := e.inspect(c).Holders; len(holders) != 1 || holders[0].Mode != "shared" || holders[0].Fence != fence {
		e.Fatalf("got holders %#v, want one reader with fence %d", holders, fence)
	}
	_, err := c.TryLock(h.Context(), name, baton.Reentrant())
	e.is(err, baton.ErrDeadlock)
	e.unlock(h)
	e.fencedAfter(e.granted(writer), reader.hold)
}

func downgradedHoldIsRenewed(e *env) {
	e.skipIf(e.NoShared, "shared mode")
	c := e.client()
	h := e.take(c, baton.Lease(e.lease))
	e.unlock(e.reenter(c, h, baton.Shared()))
	e.busy(e.client(), baton.Shared())
	e.ok(h.Downgrade(e.Context()))
	time.Sleep(e.lease + moment)
	e.live(h)
	e.busy(c)
	e.unlock(e.take(c, baton.Shared()), h)
}

func renewalThatADowngradeOvertookChangesNothing(e *env) {
	e.skipIf(e.NoShared, "shared mode")
	c, link := e.linked()
	h := e.take(c, baton.TTL(time.Minute))
	downgraded := make(chan error, 1)
	link.Once(faulty.Renew, func(ctx context.Context, r faulty.Request) error {
		downgraded <- h.Downgrade(ctx)
		return r.Send(ctx)
	})
	e.ok(h.Extend(e.Context(), time.Hour))
	e.ok(<-downgraded)
	e.unlock(e.take(e.client(), baton.Shared()), h)
	e.take(c)
}

func failedDowngradeCanBeRepeatedOrUnlocked(e *env) {
	e.skipIf(e.NoShared, "shared mode")
	c, link := e.linked()
	for _, repeat := range []bool{false, true} {
		h := e.take(c)
		link.Once(faulty.Downgrade, func(context.Context, faulty.Request) error { return context.Canceled })
		e.is(h.Downgrade(e.Context()), context.Canceled)
		e.ok(h.Extend(e.Context(), time.Minute))
		e.busy(c)
		if repeat {
			link.Once(faulty.Downgrade, faulty.LoseReply)
			e.ok(h.Downgrade(e.Context()))
			e.unlock(e.take(c, baton.Shared()))
		}
		e.unlock(h)
	}
	e.take(c)
}

func downgradeNeedsSharedMode(e *env) {
	e.skipIf(!e.NoShared, "a store that lacks shared mode")
	c := e.client()
	h := e.take(c)
	e.is(h.Downgrade(e.Context()), baton.ErrUnsupported)
	e.unlock(e.reenter(c, h, nil), h)
}
