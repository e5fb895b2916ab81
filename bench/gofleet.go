package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// firstLockTimeout leaves room for the pause that baton makes on a server that has just started.
const firstLockTimeout = 30 * time.Second

// client is one connection pool, as one process would have.
type client struct {
	lock  func(ctx context.Context, name string) (unlockFunc, error) // waits until ctx ends
	close func() error
}

type unlockFunc func(context.Context) error

// goFleet is a fleet in this process.
type goFleet struct {
	endpoint *endpoint
	clients  []client
}

// inGo makes a fleet of the clients that connect returns.
func inGo(connect func(*endpoint) (client, error)) launcher {
	return func(_ *jvm, d deployment, w workload) (fleet, error) {
		f := &goFleet{endpoint: &endpoint{addrs: d.addrs, direct: d.direct, scratch: d.scratch}}
		for range w.clients {
			c, err := connect(f.endpoint)
			if err != nil {
				return nil, errors.Join(err, f.close())
			}
			f.clients = append(f.clients, c)
			if err := lockOnce(c); err != nil {
				return nil, errors.Join(fmt.Errorf("first lock: %w", err), f.close())
			}
		}
		return f, nil
	}
}

func lockOnce(c client) error {
	ctx, cancel := context.WithTimeout(context.Background(), firstLockTimeout)
	defer cancel()
	for _, tag := range []string{"{a}", "{b}", "{c}"} { // one on each primary of a Cluster
		unlock, err := c.lock(ctx, tag+rand.Text())
		if err == nil {
			err = unlock(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (*goFleet) compile(workload, time.Duration) error { return nil }

func (*goFleet) collectGarbage() error { return nil } // measure collects this process's for every fleet

func (f *goFleet) drive(p plan) (sample, error) {
	f.endpoint.roundTrips.Store(0)
	s, err := drive(f.clients, p)
	if counted := f.endpoint.roundTrips.Load(); counted > 0 { // none if the clients do their own dialling
		s.roundTrips = float64(counted)
	}
	return s, err
}

func (f *goFleet) close() error {
	var errs []error
	for _, c := range f.clients {
		errs = append(errs, c.close())
	}
	return errors.Join(errs...)
}

// resource is what a lock protects.
type resource struct{ used atomic.Int64 }

type step struct {
	*resource
	text   string // the name and the mode
	weight int64
}

// caller is one goroutine that cycles.
type caller struct {
	tally
	client client
	steps  []step
	err    error
}

func drive(clients []client, p plan) (sample, error) {
	resources := map[string]*resource{}
	var callers []*caller
	for i, names := range p.steps {
		c := &caller{client: clients[p.clientOf[i]]}
		for _, text := range names {
			name, mode := splitStep(text)
			if resources[name] == nil {
				resources[name] = &resource{}
			}
			c.steps = append(c.steps, step{resources[name], text, mode.weight()})
		}
		callers = append(callers, c)
	}

	end := time.Now().Add(p.duration)
	var running sync.WaitGroup
	for _, c := range callers {
		running.Go(func() {
			ctx, cancel := context.WithDeadline(context.Background(), end)
			defer cancel()
			if p.rate > 0 {
				c.arrive(ctx, p)
				return
			}
			for n := 0; c.err == nil && time.Now().Before(end); n++ {
				if c.cycle(ctx, n, p); p.pause > 0 {
					time.Sleep(p.pause/2 + mathrand.N(p.pause))
				}
			}
		})
	}
	running.Wait()

	var tallies []tally
	for _, c := range callers {
		if c.err != nil {
			return sample{}, c.err
		}
		tallies = append(tallies, c.tally)
	}
	s := newSample(p.duration, tallies)
	s.clientOf = p.clientOf
	return s, nil
}

// arrive starts cycles at the plan's rate. A sleep lasts a millisecond at least, so faster arrivals come in bunches.
func (c *caller) arrive(ctx context.Context, p plan) {
	var cycles []*caller
	var running sync.WaitGroup
	end, _ := ctx.Deadline()
	for n, at := 0, time.Now(); at.Before(end); n, at = n+1, at.Add(time.Duration(mathrand.ExpFloat64()*1e9)/time.Duration(p.rate)) {
		time.Sleep(time.Until(at))
		one := &caller{client: c.client, steps: []step{{new(resource), c.steps[0].text, capacity}}}
		cycles = append(cycles, one)
		running.Go(func() { one.cycle(ctx, n, p) })
	}
	running.Wait()
	for _, one := range cycles {
		c.Cycles, c.err = c.Cycles+one.Cycles, errors.Join(c.err, one.err)
		c.Waits, c.cycleTimes = append(c.Waits, one.Waits...), append(c.cycleTimes, one.cycleTimes...)
	}
}

// cycle gives every contender the same contexts: a new one that can be cancelled to lock, and one that never ends to
// unlock. Bench.java has the same cycle: change both or neither.
func (c *caller) cycle(ctx context.Context, n int, p plan) {
	r, asked := c.steps[n%len(c.steps)], time.Now()
	end, _ := ctx.Deadline()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if p.fresh {
		r.text = strconv.Itoa(n) + r.text
	}
	unlock, err := c.client.lock(ctx, r.text)
	answered := time.Now()
	if !answered.Before(end) {
		// A late grant goes unused: some peers give a lock up when ctx ends, so it could overlap the last hold.
		if c.Waits = append(c.Waits, end.Sub(asked)); err == nil {
			c.err = unlock(context.Background())
		}
		return
	}
	if err != nil {
		c.err = fmt.Errorf("lock: %w", err)
		return
	}
	if r.used.Add(r.weight) > capacity {
		c.Overlaps++
	}
	spin(answered, p.hold)
	r.used.Add(-r.weight)
	if err := unlock(context.Background()); err != nil {
		c.err = fmt.Errorf("unlock: %w", err)
	}
	if c.Cycles, c.Waits = c.Cycles+1, append(c.Waits, answered.Sub(asked)); p.paced {
		c.cycleTimes = append(c.cycleTimes, time.Since(asked))
	}
}

// spin stands for work. A sleep would not do: it lasts a millisecond when the process is idle, and less when it polls.
func spin(start time.Time, d time.Duration) {
	for d > 0 && time.Since(start) < d {
	}
}
