package drivertest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/faulty"
)

var valueTests = []func(*env){
	valueOutlivesItsHold,
	onlyTheExclusiveHolderWrites,
	lateWriteChangesNothing,
	expiredValueLeavesNothing,
	conditionsMakeABoundedQueue,
	conditionWaiterWakesIfTheSignallerDies,
	onceRunsOnce,
	latchCountsEachIDOnce,
	watchFollowsTheHolders,
}

// prompt is well below the pace of the polls that make up for lost hints.
const prompt = 5 * time.Second

// keeper is client, on a store that has values.
func (e *env) keeper() *baton.Client {
	e.Helper()
	c := e.client()
	_, err := c.Value(e.Context(), name)
	e.skipIf(errors.Is(err, baton.ErrUnsupported), "values")
	return c
}

func (e *env) hasValue(c *baton.Client, want string) {
	e.Helper()
	got, err := c.Value(e.Context(), name)
	if e.ok(err); string(got) != want || (got == nil) != (want == "") {
		e.Fatalf("the value is %.40q, want %.40q", got, want)
	}
}

func valueOutlivesItsHold(e *env) {
	c, other := e.keeper(), e.client()
	e.hasValue(other, "")
	h, largest := e.take(c), bytes.Repeat([]byte("\x00\xff\n\t"), baton.MaxValue/4)
	e.ok(h.SetValue(e.Context(), largest, time.Hour))
	e.is(h.SetValue(e.Context(), append(largest, 0), time.Hour), baton.ErrInvalid)
	e.ok(h.Broadcast(e.Context()))
	e.unlock(h)
	e.hasValue(other, string(largest))
	e.lists(other, "")
	e.ok(e.take(other).SetValue(e.Context(), nil, time.Hour))
	e.hasValue(c, "")
}

func onlyTheExclusiveHolderWrites(e *env) {
	rival := e.keeper()
	c, link := e.linked()
	link.Deafen()
	stale := e.take(c)
	_, err := rival.ForceUnlock(e.Context(), name, baton.Now())
	e.ok(err)
	h := e.take(rival)
	e.ok(h.SetValue(e.Context(), []byte("new"), time.Hour))
	e.is(stale.SetValue(e.Context(), []byte("stale"), time.Hour), baton.ErrLost)
	if !e.NoShared {
		resumed, err := c.Resume(e.Context(), name, h.Token())
		e.ok(err)
		e.ok(h.Downgrade(e.Context()))
		e.is(resumed.SetValue(e.Context(), []byte("shared"), time.Hour), baton.ErrLost)
	}
	e.hasValue(rival, "new")
}

func lateWriteChangesNothing(e *env) {
	e.keeper()
	c, link := e.linked()
	h := e.take(c)
	var first faulty.Request
	link.Once(faulty.SetValue, func(ctx context.Context, r faulty.Request) error {
		first = r
		return r.Send(ctx)
	})
	e.ok(h.SetValue(e.Context(), []byte("first"), time.Hour))
	e.ok(h.SetValue(e.Context(), []byte("second"), time.Hour))
	e.ok(first.Send(e.Context()))
	e.hasValue(c, "second")
	e.unlock(h)
	e.is(first.Send(e.Context()), driver.ErrLost)
}

func expiredValueLeavesNothing(e *env) {
	c := e.keeper()
	h := e.take(c)
	e.ok(h.SetValue(e.Context(), []byte("brief"), moment))
	e.unlock(h)
	time.Sleep(moment + rounding)
	e.hasValue(c, "")
	e.awaitNoLitter()
}

// With no broadcast, each item would take a lease.
func conditionsMakeABoundedQueue(e *env) {
	const items, room = 12, 2
	e.keeper()
	ctx, cancel := context.WithTimeout(e.Context(), 4*patience)
	defer cancel()
	var running sync.WaitGroup
	for _, step := range []int{1, 1, -1, -1} {
		c := e.client()
		running.Go(func() {
			for range items / 2 {
				var length int
				fits := baton.When(func(ctx context.Context, _ *baton.Hold) (bool, error) {
					data, err := c.Value(ctx, name)
					length, _ = strconv.Atoi(string(data))
					return length+step >= 0 && length+step <= room, err
				})
				if err := c.Do(ctx, name, func(ctx context.Context, h *baton.Hold) error {
					return errors.Join(h.SetValue(ctx, fmt.Append(nil, length+step), time.Hour), h.Broadcast(ctx))
				}, fits); err != nil {
					e.Errorf("unexpected error: %v", err)
					return
				}
			}
		})
	}
	running.Wait()
	e.hasValue(e.client(), "0")
}

func conditionWaiterWakesIfTheSignallerDies(e *env) {
	c, signaller := e.keeper(), e.client()
	var tests atomic.Int32
	isSet := baton.When(func(ctx context.Context, _ *baton.Hold) (bool, error) {
		data, err := c.Value(ctx, name)
		tests.Add(1)
		return data != nil, err
	})
	_, err := c.TryLock(e.Context(), name, isSet, baton.HoldAtLeast(time.Hour))
	e.is(err, baton.ErrBusy)
	waiter := e.start(c, isSet, baton.Lease(e.lease))
	e.eventually(patience, "the waiter to test", func() bool { return tests.Load() >= 2 })
	h := e.granted(e.start(signaller))
	e.ok(h.SetValue(e.Context(), []byte("set"), time.Hour))
	e.unlock(h)
	e.granted(waiter)
}

func onceRunsOnce(e *env) {
	c := e.keeper()
	var runs, told atomic.Int32
	failing := func(context.Context, *baton.Hold) error {
		runs.Add(1)
		time.Sleep(moment)
		return errors.New("no such column")
	}
	var callers sync.WaitGroup
	for range 4 {
		c := e.client()
		callers.Go(func() {
			ran, err := c.Once(e.Context(), name, failing)
			if other, ok := errors.AsType[*baton.RunError](err); ok && !ran && other.Run.Error == "no such column" {
				told.Add(1)
			}
		})
	}
	callers.Wait()
	if runs.Load() != 1 || told.Load() != 3 {
		e.Fatalf("%d runs, and %d of 3 other callers learnt of the failure", runs.Load(), told.Load())
	}
	for _, want := range []bool{true, false} {
		ran, err := c.Once(e.Context(), name, func(context.Context, *baton.Hold) error { return nil }, baton.RetryFailed())
		if e.ok(err); ran != want {
			e.Fatalf("ran: %t, want %t", ran, want)
		}
	}
	last, err := c.LastRun(e.Context(), name)
	if e.ok(err); last == nil || last.Outcome != "succeeded" || last.End.Before(last.Start) {
		e.Fatalf("the last run is %+v", last)
	}
}

func latchCountsEachIDOnce(e *env) {
	c, worker := e.keeper(), e.client()
	opened := make(chan error, 1)
	go func() { opened <- c.Await(e.Context(), name, 2) }()
	e.ok(worker.Arrive(e.Context(), name, "a"))
	e.ok(e.client().Arrive(e.Context(), name, "a"))
	if time.Sleep(moment); len(opened) > 0 {
		e.Fatalf("one id opened the latch, with error %v", <-opened)
	}
	e.ok(worker.Arrive(e.Context(), name, "b"))
	select {
	case err := <-opened:
		e.ok(err)
	case <-time.After(prompt):
		e.Fatal("the latch did not open")
	}
	e.ok(e.client().Await(e.Context(), name, 2))
}

func watchFollowsTheHolders(e *env) {
	ctx, cancel := context.WithCancel(e.Context())
	c, watcher, states := e.client(), e.client(), make(chan baton.Info, 16)
	go func() {
		defer close(states)
		for info, err := range watcher.Watch(ctx, name) {
			if err == nil {
				states <- info
			}
		}
	}()
	defer func() {
		cancel()
		for range states {
			continue
		}
	}()
	sees := func(h *baton.Hold, limit time.Duration) {
		e.Helper()
		for timeUp := time.After(limit); ; {
			select {
			case info := <-states:
				if h == nil && len(info.Holders) == 0 || h != nil && len(info.Holders) == 1 && info.Holders[0].Fence == h.Fence() {
					return
				}
			case <-timeUp:
				e.Fatal("the watch missed a change")
			}
		}
	}
	sees(nil, patience)
	time.Sleep(moment) // for the store's hints to begin
	first := e.take(c)
	sees(first, prompt)
	waiter := e.queue(e.client(), baton.TTL(e.lease))
	e.unlock(first)
	sees(e.granted(waiter), prompt)
	sees(nil, e.lease+prompt/2)
}
