package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/store"
)

const (
	clientVariable = "BATON_TORTURE_CLIENT"
	lookEvery      = 5 * time.Millisecond
	reportEvery    = 50 * time.Millisecond
)

// orders is what a client process is told, as JSON in clientVariable.
type orders struct {
	Client   int
	URL      string
	Seed     uint64
	Modes    []driver.Mode
	Workload workload
	Values   bool // the store keeps them
	Calm     bool // there will be no faults
}

// A client works until its standard input ends, and then locks every name once
// more. It reports its holds on standard output.
type client struct {
	orders
	locks *baton.Client
	lag   lagMeter
}

// serveIfClient does not return in a process that was started as a client.
func serveIfClient() {
	text := os.Getenv(clientVariable)
	if text == "" {
		return
	}
	logging.Disable()
	var c client
	must(json.Unmarshal([]byte(text), &c.orders))
	s, err := store.Open(context.Background(), c.URL)
	must(err)
	c.locks = baton.New(s)

	working, stop := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	for worker := range c.Workload.workers() {
		workers.Go(func() {
			for rng := newDice(c.Seed, uint64(worker)); working.Err() == nil; {
				c.take(working, worker, c.Workload.next(rng, worker, c.Modes))
			}
		})
	}
	if c.Calm {
		workers.Go(func() { c.lag.run(working, c.locks) })
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	stop()
	workers.Wait()
	for _, name := range names {
		// The runner bounds this.
		for !c.take(context.Background(), 0, attempt{name: name, pause: reportEvery, patience: recoveryLimit}) {
		}
	}
	must(c.locks.Close())
	os.Exit(0)
}

// must ends the client, which fails the run, on any error but the excused.
func must(err error, excused ...error) {
	if err != nil && !slices.ContainsFunc(excused, func(e error) bool { return errors.Is(err, e) }) {
		fmt.Fprintln(os.Stderr, "torture client:", err)
		os.Exit(1)
	}
}

// outages are the errors that a fault may cause in any call.
var outages = []error{baton.ErrUnavailable, baton.ErrUnsafe, context.Canceled, context.DeadlineExceeded}

// take plays one attempt, and reports whether it held the lock.
func (c *client) take(ctx context.Context, worker int, t attempt) bool {
	time.Sleep(t.pause)
	waiting, cancel := context.WithTimeout(ctx, t.patience)
	defer cancel()
	if t.force {
		_, err := c.locks.ForceUnlock(waiting, t.name)
		must(err, append(outages, baton.ErrNotHeld)...)
	}
	acquire := c.locks.Lock
	if t.try {
		acquire = c.locks.TryLock
	}
	if t.conditional && c.Values {
		t.options = append(t.options, baton.When(c.isEven))
	}
	asked := now()
	h, err := acquire(waiting, t.name, t.options...)
	if err != nil {
		must(err, append(outages, baton.ErrBusy)...)
		return false
	}
	seen := hold{Client: c.Client, Worker: worker, Name: t.name, Mode: t.mode, Permits: t.permits, Fence: h.Fence(), Asked: asked, From: now(), Lag: c.lag.longest()}
	if t.counts && c.Values {
		seen = c.count(h, seen, t.conditional)
	}
	seen = watch(ctx, h, seen, t)
	err = h.Unlock(ctx)
	must(err, append(outages, baton.ErrLost)...)
	held := seen.To != 0
	if held && err == nil && t.name == extendedName && ctx.Err() == nil {
		go c.audit(ctx, seen)
	}
	return held
}

// watch reports on a hold until the work is done, or working or the hold ends. It
// returns the last report, whose To is zero if it never saw the hold live.
func watch(working context.Context, holding *baton.Hold, h hold, t attempt) hold {
	var reported time.Duration
	for {
		at := now() // before Err, so that a pause between the two cannot lengthen the hold
		if h.Lost = holding.Context().Err() != nil; !h.Lost {
			h.To = at
		}
		if h.To == 0 {
			return h
		}
		if t.extension > 0 && at >= h.From+t.extendAfter && !h.Lost {
			h = h.extend(working, holding, t)
			t.extension, reported = 0, 0
			continue
		}
		left := h.From + t.work - at
		h.Over = h.Lost || left <= 0 || working.Err() != nil
		if h.Over && at < h.Promised {
			h.Promised = h.To // it is about to unlock, or has been told of a loss
		}
		if h.Over || at-reported >= reportEvery {
			h.report()
			reported = at
		}
		if h.Over {
			return h
		}
		time.Sleep(min(left, lookEvery))
	}
}

// extend notes what Extend promises, less the allowance for clocks that every deadline has.
func (h hold) extend(ctx context.Context, holding *baton.Hold, t attempt) hold {
	asked := now()
	err := holding.Extend(ctx, t.extension)
	must(err, append(outages, baton.ErrLost)...)
	if h.Extended = err == nil; h.Extended && t.fixed {
		h.Promised = asked + t.extension - t.extension/100 - 20*time.Millisecond
	}
	return h
}

// report is one short write to a pipe, which is atomic even under SIGKILL.
func (h hold) report() { must(json.NewEncoder(os.Stdout).Encode(h)) }
