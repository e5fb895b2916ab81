package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

// firstLockTimeout leaves room for the pause that baton makes on a server that has just started.
const firstLockTimeout = 30 * time.Second

// measure connects fresh clients, warms them up and times one sample.
func measure(server *testenv.Redis, c contender, w workload, duration time.Duration) (sample, error) {
	e := &endpoint{addr: server.Addr}
	var clients []client
	for range w.clients {
		cl, err := c.connect(e)
		if err != nil {
			return sample{}, err
		}
		defer cl.close() //nolint:errcheck // the sample is complete by then
		if err := lockOnce(cl); err != nil {
			return sample{}, fmt.Errorf("first lock: %w", err)
		}
		clients = append(clients, cl)
	}
	if _, err := drive(clients, w, duration/5); err != nil {
		return sample{}, fmt.Errorf("warm-up: %w", err)
	}
	runtime.GC()

	cpuBefore, errBefore := usedCPU(server)
	e.roundTrips.Store(0)
	s, err := drive(clients, w, duration)
	s.roundTrips = e.roundTrips.Load()
	cpuAfter, errAfter := usedCPU(server)
	s.serverCPU = cpuAfter - cpuBefore
	return s, errors.Join(err, errBefore, errAfter)
}

func lockOnce(c client) error {
	ctx, cancel := context.WithTimeout(context.Background(), firstLockTimeout)
	defer cancel()
	unlock, err := c.lock(ctx, rand.Text())
	if err != nil {
		return err
	}
	return unlock(ctx)
}

func usedCPU(server *testenv.Redis) (time.Duration, error) {
	info := server.Client().InfoMap(context.Background(), "cpu")
	if err := info.Err(); err != nil {
		return 0, err
	}
	return time.ParseDuration(info.Item("CPU", "used_cpu_sys") + "s" + info.Item("CPU", "used_cpu_user") + "s")
}

// resource is what a lock protects.
type resource struct {
	name    string
	holders atomic.Int32
}

// caller is one goroutine that cycles, and its tally.
type caller struct {
	client   client
	resource *resource
	cycles   int
	overlaps int
	waits    []time.Duration
	err      error
}

// drive runs w for duration, on names that no earlier run can have left held.
func drive(clients []client, w workload, duration time.Duration) (sample, error) {
	run := rand.Text()[:8]
	var callers []*caller
	var r *resource
	for i := range len(clients) * w.callersEach {
		if r == nil || !w.oneName {
			r = &resource{name: fmt.Sprintf("%s:%d", run, i)}
		}
		callers = append(callers, &caller{client: clients[i%len(clients)], resource: r})
	}

	end := time.Now().Add(duration)
	var running sync.WaitGroup
	for _, c := range callers {
		running.Go(func() { c.err = c.cycleUntil(end, w) })
	}
	running.Wait()

	s := sample{duration: duration}
	for _, c := range callers {
		if c.err != nil {
			return sample{}, c.err
		}
		s.cycles = append(s.cycles, c.cycles)
		s.waits = append(s.waits, c.waits...)
		s.overlaps += c.overlaps
	}
	slices.Sort(s.waits)
	return s, nil
}

// cycleUntil gives every contender the same contexts: the caller's own, with a deadline, to lock, and one that never
// ends to unlock.
func (c *caller) cycleUntil(end time.Time, w workload) error {
	ctx, cancel := context.WithDeadline(context.Background(), end)
	defer cancel()
	for asked := time.Now(); asked.Before(end); asked = time.Now() {
		unlock, err := c.client.lock(ctx, c.resource.name)
		answered := time.Now()
		if !answered.Before(end) {
			// A late grant goes unused: some peers give a lock up when ctx ends, so it could overlap the last hold.
			c.waits = append(c.waits, end.Sub(asked))
			if err == nil {
				return unlock(context.Background())
			}
			return nil
		}
		if err != nil {
			return fmt.Errorf("lock: %w", err)
		}
		if c.resource.holders.Add(1) > 1 {
			c.overlaps++
		}
		spin(answered, w.hold)
		c.resource.holders.Add(-1)
		if err := unlock(context.Background()); err != nil {
			return fmt.Errorf("unlock: %w", err)
		}
		c.cycles++
		c.waits = append(c.waits, answered.Sub(asked))
		time.Sleep(w.pause)
	}
	return nil
}

// spin stands for work. A sleep would not do: it lasts a millisecond when the process is idle, and less when it polls.
func spin(start time.Time, d time.Duration) {
	for d > 0 && time.Since(start) < d {
	}
}
