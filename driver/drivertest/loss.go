package drivertest

import (
	"context"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/faulty"
)

var lossTests = []func(*env){
	holdOutlivesItsLeaseAndItsWaitContext,
	leaseCountsFromTheEndOfALongWait,
	cutOffHolderIsToldBeforeARivalHolds,
	graceEndsTheContextEarly,
	deadReaderLapsesBesideALiveOne,
	deadHolderGivesBackItsPermits,
	failedRenewalsDoNotLoseTheLock,
	deletedLockIsReportedLost,
	unlockReportsAnUnnoticedLoss,
}

func holdOutlivesItsLeaseAndItsWaitContext(e *env) {
	ctx, cancel := context.WithCancel(e.Context())
	h, err := e.client().Lock(ctx, name, baton.Lease(e.lease))
	cancel()
	e.ok(err)
	_, err = e.client().Lock(e.Context(), name, baton.Wait(e.lease*5/2))
	e.is(err, baton.ErrBusy)
	e.live(h)
	e.unlock(h)
}

func leaseCountsFromTheEndOfALongWait(e *env) {
	a := e.client()
	h := e.take(a)
	w := e.queue(e.client(), baton.Lease(e.lease))
	time.Sleep(e.lease + moment)
	e.unlock(h)
	h = e.granted(w)
	time.Sleep(e.lease * 7 / 4)
	e.live(h)
	e.busy(a)
	e.unlock(h)
}

func cutOffHolderIsToldBeforeARivalHolds(e *env) {
	c, link := e.linked()
	old := e.take(c, baton.Lease(e.lease))
	w := e.queue(e.client())
	link.Sever()
	h := e.granted(w)
	e.endedWith(old, baton.ErrLost)
	if old.Deadline().After(w.at) {
		e.Fatalf("the rival held %v before the holder's deadline", old.Deadline().Sub(w.at))
	}
	e.fencedAfter(h, old)
	e.is(old.Unlock(e.Context()), baton.ErrLost)
}

func graceEndsTheContextEarly(e *env) {
	c, link := e.linked()
	grace := e.lease / 3
	old := e.take(c, baton.Lease(e.lease), baton.Grace(grace))
	w := e.start(e.client())
	link.Sever()
	e.eventually(patience, "the grace to begin", func() bool { return time.Until(old.Deadline()) <= grace })
	e.endedWith(old, baton.ErrLost)
	e.granted(w)
	e.notBefore("the rival's hold", w.at, old.Deadline())
}

func deadReaderLapsesBesideALiveOne(e *env) {
	e.skipIf(e.NoShared, "shared mode")
	c, link := e.linked()
	other := e.client()
	alive := e.take(other, baton.Shared())
	e.take(c, baton.Shared(), baton.Lease(e.lease))
	link.Sever()
	e.eventually(patience, "the dead reader to lapse", func() bool { return len(e.inspect(other).Holders) == 1 })
	e.busy(other)
	e.unlock(alive)
	e.take(other)
}

func deadHolderGivesBackItsPermits(e *env) {
	e.skipIf(e.NoPermits, "permits")
	c, link := e.linked()
	other := e.client()
	alive := e.take(other, baton.Permits(1, 3))
	dead := e.take(c, baton.Permits(2, 3), baton.Lease(e.lease))
	link.Sever()
	e.granted(e.start(other, baton.Permits(2, 3)))
	e.endedWith(dead, baton.ErrLost)
	e.busy(other, baton.Permits(1, 3))
	e.unlock(alive)
}

func failedRenewalsDoNotLoseTheLock(e *env) {
	c, link := e.linked()
	link.Once(faulty.Renew, faulty.LoseReply)
	link.Once(faulty.Renew, faulty.Refuse)
	h := e.take(c, baton.Lease(e.lease))
	time.Sleep(e.lease * 3 / 2)
	e.live(h)
	e.unlock(h)
	e.take(e.client())
}

func deletedLockIsReportedLost(e *env) {
	e.skipIf(e.Delete == nil, "Harness.Delete")
	c := e.client()
	old := e.take(c, baton.Lease(3*e.lease))
	e.Delete(e.T, e.store, name)
	e.awaitLoss(old, 2*e.lease)
	h := e.take(c)
	e.fencedAfter(h, old)
	e.is(old.Unlock(e.Context()), baton.ErrLost)
	e.unlock(h)
}

func unlockReportsAnUnnoticedLoss(e *env) {
	e.skipIf(e.Delete == nil, "Harness.Delete")
	e.is(e.client().Do(e.Context(), name, func(context.Context, *baton.Hold) error {
		e.Delete(e.T, e.store, name)
		return nil
	}), baton.ErrLost)
}
