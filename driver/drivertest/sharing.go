package drivertest

import (
	"time"

	"github.com/batonlock/baton"
)

var sharingTests = []func(*env){
	shortReaderDoesNotCutALongOne,
	longReaderTakesItsTimeAwayWithIt,
	lapsedWriterAdmitsEveryReader,
	lapsedPermitsReturnOnce,
	oneReleaseThatMakesRoomWakesALargeWaiter,
	refusedTryReservesNoPlace,
}

func shortReaderDoesNotCutALongOne(e *env) {
	e.skipIf(e.NoShared, "shared mode")
	c := e.client()
	long := e.take(c, baton.Shared(), baton.TTL(time.Minute))
	short := e.take(e.client(), baton.Shared(), baton.TTL(e.lease))
	e.awaitLoss(short, patience)
	time.Sleep(moment)
	e.busy(c)
	e.unlock(long)
}

func longReaderTakesItsTimeAwayWithIt(e *env) {
	e.skipIf(e.NoShared, "shared mode")
	c := e.client()
	short := e.take(c, baton.Shared(), baton.TTL(e.lease))
	deadline := short.Deadline()
	e.unlock(e.take(e.client(), baton.Shared(), baton.TTL(time.Hour)))
	writer := e.start(c)
	e.granted(writer)
	e.notBefore("the writer", writer.at, deadline)
}

func lapsedWriterAdmitsEveryReader(e *env) {
	e.skipIf(e.NoShared, "shared mode")
	writer := e.take(e.client(), baton.TTL(e.lease))
	deadline := writer.Deadline()
	clients := []*baton.Client{e.client(), e.client()}
	readers := make([]*waiter, 10)
	for i := range readers {
		readers[i] = e.start(clients[i%2], baton.Shared())
	}
	for _, reader := range readers {
		e.fencedAfter(e.granted(reader), writer)
		e.notBefore("a reader", reader.at, deadline)
	}
	e.is(writer.Unlock(e.Context()), baton.ErrLost)
}

func lapsedPermitsReturnOnce(e *env) {
	e.skipIf(e.NoPermits, "permits")
	c := e.client()
	e.take(c, baton.Permits(1, 3))
	lapsed := e.take(c, baton.Permits(2, 3), baton.TTL(e.lease))
	e.granted(e.start(e.client(), baton.Permits(2, 3)))
	e.is(lapsed.Unlock(e.Context()), baton.ErrLost)
	e.busy(c, baton.Permits(1, 3))
}

func oneReleaseThatMakesRoomWakesALargeWaiter(e *env) {
	e.skipIf(e.NoPermits, "permits")
	c, one := e.client(), baton.Permits(1, 3)
	first, second, third := e.take(c, one), e.take(c, one), e.take(c, one)
	large := e.queue(e.client(), baton.Permits(2, 3))
	e.unlock(first)
	e.stillWaiting(large)
	e.unlock(second)
	e.granted(large)
	e.live(third)
}

func refusedTryReservesNoPlace(e *env) {
	c, refused := e.client(), e.client()
	h := e.take(c)
	e.eachMode(func(mode baton.Option) { e.busy(refused, mode) })
	e.unlock(h)
	e.take(c)
}
