package drivertest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/faulty"
)

var litterTests = []func(*env){
	crashedClientLeavesNothing,
	cancelledAcquiresLeaveNothing,
	usedNamesLeaveNothing,
	waiterThatGivesUpLeavesTheLine,
	unseenGrantLeavesNoMinimumHold,
	resentAcquireMakesOneHold,
}

func (e *env) unused(c *baton.Client) bool {
	e.Helper()
	info := e.inspect(c)
	return len(info.Holders)+len(info.Waiters) == 0
}

func (e *env) awaitNoLitter() {
	e.Helper()
	if e.Litter != nil {
		e.eventually(driver.DefaultLease+patience, "the store to be empty", func() bool { return e.Litter(e.T, e.store) == 0 })
	}
	e.lists(e.client(), "")
}

func usedNamesLeaveNothing(e *env) {
	c := e.client()
	e.eachMode(func(mode baton.Option) {
		for i := range 30 {
			name := fmt.Sprint("user:", i)
			h, err := c.Lock(e.Context(), name, mode)
			e.ok(err)
			_, err = c.TryLock(e.Context(), name)
			e.is(err, baton.ErrBusy)
			if i == 0 && e.Litter != nil && e.Litter(e.T, e.store) == 0 {
				e.Fatal("Harness.Litter does not count a held lock")
			}
			e.unlock(h)
		}
	})
	e.awaitNoLitter()
}

func crashedClientLeavesNothing(e *env) {
	c, link := e.linked()
	e.take(c, baton.Lease(e.lease))
	e.queue(c, baton.Lease(e.lease))
	link.Sever()
	other := e.client()
	e.eventually(patience, "the claims to lapse", func() bool { return e.unused(other) })
	e.awaitNoLitter()
}

func cancelledAcquiresLeaveNothing(e *env) {
	c, random := e.client(), rand.New(rand.NewPCG(2, 0))
	e.unlock(e.take(c))
	for range 100 {
		ctx, cancel := context.WithTimeout(e.Context(), time.Duration(random.IntN(500))*time.Microsecond)
		h, err := c.Lock(ctx, name)
		cancel()
		if err == nil {
			e.unlock(h)
		} else if !errors.Is(err, context.DeadlineExceeded) {
			e.Fatalf("got %v, want the context's error", err)
		}
	}
	e.eventually(patience, "the claims to go", func() bool { return e.unused(c) })
	e.awaitNoLitter()
}

func waiterThatGivesUpLeavesTheLine(e *env) {
	e.skipIf(e.NoOrder, "order")
	c := e.client()
	h := e.take(c)
	quitter, stayer := e.queue(c), e.queue(c)
	quitter.cancel()
	e.is(e.result(quitter), baton.ErrBusy, context.Canceled)
	e.eventually(patience, "the waiter to leave", func() bool { return len(e.inspect(c).Waiters) == 1 })
	e.unlock(h)
	e.unlock(e.granted(stayer))
	e.awaitNoLitter()
}

func unseenGrantLeavesNoMinimumHold(e *env) {
	c, link := e.linked()
	ctx, cancel := context.WithCancel(e.Context())
	defer cancel()
	link.Once(faulty.Acquire, func(ctx context.Context, r faulty.Request) error {
		e.ok(r.Send(ctx))
		cancel()
		return ctx.Err()
	})
	_, err := c.Lock(ctx, name, baton.TTL(time.Hour), baton.HoldAtLeast(time.Hour))
	e.is(err, context.Canceled)
	e.granted(e.start(e.client()))
}

func resentAcquireMakesOneHold(e *env) {
	c, link := e.linked()
	e.eachMode(func(mode baton.Option) {
		link.Once(faulty.Acquire, faulty.LoseReply)
		h := e.take(c, mode)
		if holders := e.inspect(c).Holders; len(holders) != 1 || holders[0].Fence != h.Fence() {
			e.Fatalf("holders are %#v, want one with fence %d", holders, h.Fence())
		}
		e.unlock(h)
		e.unlock(e.take(c))
	})
}
