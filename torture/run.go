package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

// recoveryLimit is how long a healed store may take to grant again: a guard's
// pause, a dead holder's lease, and as much again for a busy machine.
const recoveryLimit = 4 * driver.DefaultLease

var errIdle = errors.New("too few holds")

type config struct {
	name     string
	topology topology
	params   string
	faults   []string // empty for all
	calm     bool     // no faults at all
	workload workload
	seed     uint64
	duration time.Duration
	out      string
}

// A run is one torture in progress.
type run struct {
	config
	stage
	t       testenv.T
	history *history
	clients [clientCount]*process
	faulted [clientCount]sync.Mutex // held while a fault has the client
	lives   atomic.Uint64
	running atomic.Int64 // client processes
	dealt   atomic.Int64

	// Written by the store's faults only.
	rollbacks []span
	forgetful []span // in which the store may have lost values

	mu     sync.Mutex
	err    error
	counts map[string]int // of faults by name, and of promotions
}

type result struct {
	config
	holds, lost, extended, faults int
	counts                        map[string]int
	checking                      time.Duration
	err                           error
}

func (r result) String() string {
	var counts []string
	for _, name := range slices.Sorted(maps.Keys(r.counts)) {
		counts = append(counts, fmt.Sprint(name, "=", r.counts[name]))
	}
	line := fmt.Sprintf("%s seed=%d duration=%v holds=%d lost=%d extended=%d faults=%d %v check=%v",
		r.name, r.seed, r.duration, r.holds, r.lost, r.extended, r.faults, counts, r.checking.Round(time.Millisecond))
	if r.err != nil {
		return fmt.Sprintf("FAIL %s: %v", line, r.err)
	}
	return "ok " + line
}

// torture makes one run. If ctx ends, it starts no more faults.
func torture(ctx context.Context, t testenv.T, c config) result {
	t.Logf("%s: seed %d", c.name, c.seed)
	r := &run{config: c, stage: c.topology.start(t), t: t, history: newHistory(), counts: map[string]int{}}
	for _, name := range c.faults {
		if !slices.ContainsFunc(slices.Concat(clientFaults, r.storeFaults), func(f fault) bool { return f.name == name }) {
			return result{config: c, err: fmt.Errorf("%s has no fault %q", c.name, name)}
		}
	}
	for i := range r.clients {
		r.spawn(i)
	}
	if r.awaitGrant("the start") {
		r.injectFaults(ctx)
	}
	r.finish()

	holds, began := r.history.all(), time.Now()
	r.fail(check(holds, filepath.Join(c.out, fmt.Sprintf("torture-%s-%d.html", c.name, c.seed))))
	r.fail(checkReleases(holds, r.rollbacks))
	r.fail(checkCounter(holds, r.forgetful))
	if c.calm && c.topology.ordered {
		r.fail(checkOrder(holds))
	}
	if least := int(c.duration.Seconds()) + clientCount*len(names); c.workload == mixed && len(holds) < least {
		r.fail(fmt.Errorf("%w: want at least %d", errIdle, least))
	}
	res := result{config: c, holds: len(holds), faults: int(r.dealt.Load()), counts: r.counts, checking: time.Since(began), err: r.err}
	for _, h := range holds {
		if h.Lost {
			res.lost++
		}
		if h.Extended {
			res.extended++
		}
	}
	return res
}

func (r *run) count(event string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[event]++
}

func (r *run) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = errors.Join(r.err, err)
}

// injectFaults runs two lanes side by side, one of faults of clients and one of
// faults of the store. Each fault heals before the next in its lane.
func (r *run) injectFaults(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, r.duration)
	var clientLane sync.WaitGroup
	defer clientLane.Wait()
	defer cancel()
	clientLane.Go(func() {
		r.deal(ctx, newDice(r.seed, 1), clientFaults, 6*time.Second, func(string) bool { return true })
	})
	r.deal(ctx, newDice(r.seed, 2), r.storeFaults, 3*time.Second, r.awaitGrant)
}

// deal plays the faults in shuffled rounds, until ctx ends or one is not recovered from.
func (r *run) deal(ctx context.Context, rng dice, faults []fault, longestGap time.Duration, recovered func(string) bool) {
	deck := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool {
		return r.calm || len(r.faults) > 0 && !slices.Contains(r.faults, f.name)
	})
	for len(deck) > 0 {
		rng.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		for _, f := range deck {
			select {
			case <-ctx.Done():
				return
			case <-time.After(rng.between(time.Second, longestGap)):
			}
			r.t.Logf("%s: %.3f %s", r.name, now().Seconds(), f.name)
			r.dealt.Add(1)
			from := now()
			f.inject(r, newDice(rng.Uint64(), 0)) // however many choices it makes, the schedule stays
			if forgets(r.name, f.name) {
				r.forgetful = append(r.forgetful, span{from, now()})
			}
			r.count(f.name)
			if !recovered(f.name) {
				return
			}
		}
	}
	<-ctx.Done()
}

// awaitGrant waits for a new hold, so that faults do not keep the store shut for the whole run.
func (r *run) awaitGrant(after string) bool {
	since := now()
	if r.workload == hogging {
		since = 0 // a hog makes way for nobody
	}
	for limit := now() + recoveryLimit; !r.history.grantedSince(since); time.Sleep(reportEvery) {
		if now() > limit || r.running.Load() == 0 {
			r.fail(fmt.Errorf("%w: no lock was granted after %s", errStuck, after))
			return false
		}
	}
	return true
}

func withParams(url, params string) string {
	switch {
	case params == "":
		return url
	case strings.Contains(url, "?"):
		return url + "&" + params
	}
	return url + "?" + params
}
