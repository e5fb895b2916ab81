package drivertest

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton"
)

var groupTests = []func(*env){
	groupsInOppositeOrdersNeverDeadlock,
	refusedGroupLeavesNothing,
	groupHasOneContextAndAFenceForEachName,
}

// trio has name last in sorted order. In a Redis Cluster each has its own slot.
var trio = []string{"a", "b", name}

func groupsInOppositeOrdersNeverDeadlock(e *env) {
	var inside atomic.Int32
	var wg sync.WaitGroup
	for _, names := range [][]string{trio, {name, "b", "a"}, {"b", "a", "b"}} {
		c := e.client()
		wg.Go(func() {
			for range 6 {
				g, err := c.LockAll(e.Context(), names, baton.Wait(patience))
				if err != nil {
					e.Error(err)
					return
				}
				if inside.Add(1) != 1 {
					e.Error("two groups hold the same names")
				}
				time.Sleep(time.Millisecond)
				inside.Add(-1)
				if err := g.Unlock(e.Context()); err != nil {
					e.Error(err)
				}
			}
		})
	}
	wg.Wait()
}

func refusedGroupLeavesNothing(e *env) {
	c, rival := e.client(), e.client()
	e.take(rival)
	// The wait must cover several writes, which a disk that stalls can make slow.
	for _, wait := range []baton.Option{nil, baton.Wait(slowAnswer)} {
		_, err := c.TryLockAll(e.Context(), trio, baton.HoldAtLeast(time.Minute), wait)
		e.is(err, baton.ErrBusy)
		if wait != nil { // a call whose time is up may leave its releases to the background
			wait = baton.Wait(patience)
		}
		g, err := rival.TryLockAll(e.Context(), trio[:2], wait)
		e.ok(err)
		e.ok(g.Unlock(e.Context()))
	}
	e.eventually(patience, "the queue to empty", func() bool { return len(e.inspect(c).Waiters) == 0 })
}

func groupHasOneContextAndAFenceForEachName(e *env) {
	c, rival := e.client(), e.client()
	fences := map[string]int64{}
	for _, victim := range trio {
		g, err := c.TryLockAll(e.Context(), trio, baton.Lease(e.lease))
		e.ok(err)
		for _, name := range trio {
			if g.Fence(name) <= fences[name] {
				e.Fatalf("%s: fence %d follows fence %d", name, g.Fence(name), fences[name])
			}
			fences[name] = g.Fence(name)
		}
		e.ok(g.Context().Err())
		_, err = rival.ForceUnlock(e.Context(), victim, baton.IfFence(g.Fence(victim)))
		e.ok(err)
		e.eventually(patience, "the group's context to end", func() bool { return g.Context().Err() != nil })
		e.is(context.Cause(g.Context()), baton.ErrLost)

		// The work may still be running, so the other names stay held.
		for _, other := range slices.DeleteFunc(slices.Clone(trio), func(s string) bool { return s == victim }) {
			_, err := rival.TryLock(e.Context(), other)
			e.ok(context.Cause(g.Hold(other).Context()))
			e.is(err, baton.ErrBusy)
		}
		e.is(g.Unlock(e.Context()), baton.ErrLost)
	}
	e.lists(c, "")
}
