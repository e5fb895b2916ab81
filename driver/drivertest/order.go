package drivertest

import (
	"context"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/faulty"
)

var orderTests = []func(*env){
	waitersKeepTheirPlacesThroughALongWait,
	deadWaitersLapseTogether,
	lapsedWaiterNeverHoldsBesideItsSuccessor,
	waiterThatHearsNothingStillAcquires,
	blockedWaitersCostFewRequests,
	readersAndWritersTakeTurns,
	cancelledWriterUnblocksReaders,
	smallPermitsDoNotOvertakeLarge,
	releasedLockGoesToTheWaiter,
}

func waitersKeepTheirPlacesThroughALongWait(e *env) {
	e.skipIf(e.NoOrder, "order")
	clients := []*baton.Client{e.client(), e.client(), e.client()}
	h := e.take(clients[0])
	var line []*waiter
	for _, i := range []int{1, 2, 1, 0, 0, 2, 1} {
		line = append(line, e.queue(clients[i]))
	}
	time.Sleep(driver.WaiterLife + time.Second)
	for _, w := range line {
		e.unlock(h)
		next := e.granted(w)
		e.fencedAfter(next, h)
		h = next
	}
}

func releasedLockGoesToTheWaiter(e *env) {
	e.skipIf(e.NoOrder, "order")
	a := e.client()
	h := e.take(a)
	w := e.queue(e.client())
	e.unlock(h)
	e.busy(a)
	e.granted(w)
}

func readersAndWritersTakeTurns(e *env) {
	e.skipIf(e.NoOrder || e.NoShared, "order and shared mode")
	a, b := e.client(), e.client()
	early := e.take(a, baton.Shared())
	writer := e.queue(b)
	e.busy(a, baton.Shared())
	reader1, reader2 := e.queue(a, baton.Shared()), e.queue(b, baton.Shared())
	lastWriter := e.queue(a)

	e.unlock(early)
	written := e.granted(writer)
	e.stillWaiting(reader1, reader2, lastWriter)
	e.unlock(written)
	read1, read2 := e.granted(reader1), e.granted(reader2)
	e.unlock(read1)
	e.stillWaiting(lastWriter)
	e.unlock(read2)
	e.fencedAfter(e.granted(lastWriter), read2)
}

func cancelledWriterUnblocksReaders(e *env) {
	e.skipIf(e.NoOrder || e.NoShared, "order and shared mode")
	h := e.take(e.client(), baton.Shared())
	writer := e.queue(e.client())
	reader := e.queue(e.client(), baton.Shared())
	writer.cancel()
	e.is(e.result(writer), baton.ErrBusy, context.Canceled)
	e.granted(reader)
	e.live(h)
}

func smallPermitsDoNotOvertakeLarge(e *env) {
	e.skipIf(e.NoOrder || e.NoPermits, "order and permits")
	c := e.client()
	h := e.take(c, baton.Permits(1, 3))
	large := e.queue(e.client(), baton.Permits(3, 3))
	e.busy(c, baton.Permits(1, 3))
	small := e.queue(c, baton.Permits(1, 3))
	e.unlock(h)
	h = e.granted(large)
	e.stillWaiting(small)
	e.unlock(h)
	e.granted(small)
}

func deadWaitersLapseTogether(e *env) {
	h := e.take(e.client())
	var links []*faulty.Store
	for range 8 {
		c, link := e.linked()
		e.queue(c, baton.Lease(e.lease))
		links = append(links, link)
	}
	w := e.queue(e.client())
	for _, link := range links {
		link.Sever()
	}
	e.unlock(h)
	e.granted(w)
}

func lapsedWaiterNeverHoldsBesideItsSuccessor(e *env) {
	h := e.take(e.client())
	c, link := e.linked()
	late := e.queue(c)
	link.Set(faulty.Refuse)
	link.Deafen()
	next := e.queue(e.client())
	e.unlock(h)
	select {
	case <-next.done:
	case <-time.After(driver.WaiterLife + time.Second): // its place may outlast an outage
	}
	link.Set(nil)

	first, second := next, late
	select {
	case <-next.done:
	case <-late.done:
		first, second = late, next
	case <-time.After(patience):
	}
	h = e.granted(first)
	time.Sleep(driver.Heartbeat)
	e.stillWaiting(second)
	e.unlock(h)
	e.fencedAfter(e.granted(second), h)
}

// A store that names no time to check again must deliver its notifications.
func waiterThatHearsNothingStillAcquires(e *env) {
	h := e.take(e.client())
	s, probe := e.session(), e.claim()
	e.skipIf(e.ask(s, probe, true).Recheck == 0, "a store that is polled")
	e.is(s.Release(e.Context(), probe, driver.Leave{Unused: true}), driver.ErrNotHeld)

	c, link := e.linked()
	link.Deafen()
	w := e.queue(c)
	e.unlock(h)
	e.granted(w)
}

func blockedWaitersCostFewRequests(e *env) {
	const waiters = 30
	e.take(e.client())
	c, link := e.linked()
	for range waiters {
		e.start(c)
	}
	e.eventually(patience, "every waiter's request", func() bool { return link.Calls(faulty.Acquire) >= waiters })
	before, start := link.Calls(faulty.Acquire), time.Now()
	time.Sleep(2 * time.Second)
	if rate := float64(link.Calls(faulty.Acquire)-before) / time.Since(start).Seconds(); rate > waiters {
		e.Fatalf("%d blocked waiters made %.0f requests a second", waiters, rate)
	}
}
