package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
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

type turn struct {
	*resource
	text   string // the name and the mode
	weight int64
}

// caller is one goroutine that cycles.
type caller struct {
	tally
	client client
	turns  []turn
	err    error
}

func drive(clients []client, p plan) (sample, error) {
	resources := map[string]*resource{}
	var callers []*caller
	for i, names := range p.turns {
		c := &caller{client: clients[i%len(clients)]}
		for _, text := range names {
			name, mode := splitTurn(text)
			if resources[name] == nil {
				resources[name] = &resource{}
			}
			c.turns = append(c.turns, turn{resources[name], text, mode.weight()})
		}
		callers = append(callers, c)
	}

	end := time.Now().Add(p.duration)
	var running sync.WaitGroup
	for _, c := range callers {
		running.Go(func() { c.err = c.cycleUntil(end, p) })
	}
	running.Wait()

	var tallies []tally
	for _, c := range callers {
		if c.err != nil {
			return sample{}, c.err
		}
		tallies = append(tallies, c.tally)
	}
	return newSample(p.duration, tallies), nil
}

// cycleUntil gives every contender the same contexts: the caller's own, with a deadline, to lock, and one that never
// ends to unlock. Bench.java has the same cycle: change both or neither.
func (c *caller) cycleUntil(end time.Time, p plan) error {
	ctx, cancel := context.WithDeadline(context.Background(), end)
	defer cancel()
	for asked := time.Now(); asked.Before(end); asked = time.Now() {
		r := c.turns[c.Cycles%len(c.turns)]
		ctx, endCycle := p.cycleContext(ctx)
		if p.fresh {
			r.text += strconv.Itoa(c.Cycles)
		}
		unlock, err := c.client.lock(ctx, r.text)
		answered := time.Now()
		if !answered.Before(end) {
			// A late grant goes unused: some peers give a lock up when ctx ends, so it could overlap the last hold.
			c.Waits = append(c.Waits, end.Sub(asked))
			if err == nil {
				return unlock(context.Background())
			}
			return nil
		}
		if err != nil {
			return fmt.Errorf("lock: %w", err)
		}
		if r.used.Add(r.weight) > capacity {
			c.Overlaps++
		}
		spin(answered, p.hold)
		r.used.Add(-r.weight)
		if err := unlock(context.Background()); err != nil {
			return fmt.Errorf("unlock: %w", err)
		}
		if endCycle(); p.paced {
			c.cycleTimes = append(c.cycleTimes, time.Since(asked))
		}
		c.Cycles++
		c.Waits = append(c.Waits, answered.Sub(asked))
		time.Sleep(p.pause)
	}
	return nil
}

func (p plan) cycleContext(ctx context.Context) (context.Context, context.CancelFunc) {
	if p.fresh {
		return context.WithCancel(ctx)
	}
	return ctx, func() {}
}

// spin stands for work. A sleep would not do: it lasts a millisecond when the process is idle, and less when it polls.
func spin(start time.Time, d time.Duration) {
	for d > 0 && time.Since(start) < d {
	}
}
