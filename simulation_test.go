package baton

// The simulation drives several clients through random use of the whole API, on the fake
// clock, over links that fail in every way. A seed fixes the faults and each caller's
// choices, though not how the runtime orders goroutines that are ready together.
//
//	go test -run TestSimulation -seeds 100000 .
//	go test -run TestSimulation -firstseed 42 -seeds 1 -count 100 .

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/store/memstore"
)

var (
	seeds     = flag.Uint64("seeds", 2000, "how many seeds TestSimulation runs")
	firstSeed = flag.Uint64("firstseed", 0, "the seed that TestSimulation starts with")
)

var worldNames = []string{"a", "b", "c"}

const (
	// worldLife is how long callers go on starting calls.
	worldLife = 12 * time.Second
	// faultsEnd is when the last outage ends, but for one that is for good.
	faultsEnd = 45 * time.Second
)

func upTo(random *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(d)))
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// A tally counts what happened in all the worlds, so that none of it can cease unnoticed.
type tally struct{ grants, losses, busy, outages, unreleased, reentries, resumes, passes, values, conditions atomic.Int64 }

func TestSimulation(t *testing.T) {
	count, total := *seeds, new(tally)
	if testing.Short() {
		count = min(count, 300)
	}
	var next atomic.Uint64
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for n := next.Add(1); n <= count && !t.Failed(); n = next.Add(1) {
				seed := *firstSeed + n - 1
				// A goroutine that waits for a mutex stops the fake clock, so this timer is real.
				stuck := time.AfterFunc(30*time.Second, func() {
					debug.SetTraceback("all")
					panic(fmt.Sprintf("seed %d: deadlock", seed))
				})
				synctest.Test(t, func(t *testing.T) { runWorld(t, seed, total) })
				stuck.Stop()
			}
		})
	}
	workers.Wait()
	for what, n := range map[string]*atomic.Int64{
		"grants": &total.grants, "losses": &total.losses, "busy locks": &total.busy, "outages": &total.outages,
		"failed releases": &total.unreleased, "re-entries": &total.reentries, "resumptions": &total.resumes, "passes": &total.passes,
		"values": &total.values, "conditions": &total.conditions,
	} {
		if t.Logf("%d %s", n.Load(), what); !t.Failed() && count >= 300 && n.Load() < int64(count/20) {
			t.Errorf("too few %s to prove anything", what)
		}
	}
}

// A world is one seed's store and clients.
type world struct {
	t     *testing.T
	seed  uint64
	start time.Time
	*tally
	exclusionChecker
	ledger  ledger
	members []*member
}

// A member is a client, and its own observer and logger.
type member struct {
	*Client
	world    *world
	label    string
	link     *simulatedLink
	isClosed atomic.Bool
	latest   atomic.Pointer[Hold]
	observed atomic.Int64 // observations that have not ended
}

func (w *world) errorf(format string, args ...any) {
	w.t.Errorf("seed %d, at %v: %s", w.seed, time.Since(w.start), fmt.Sprintf(format, args...))
}

func runWorld(t *testing.T, seed uint64, total *tally) {
	random, store := rand.New(rand.NewPCG(seed, 0)), memstore.New()
	w := &world{t: t, seed: seed, start: time.Now(), tally: total}
	crowded := seed%5 == 0
	calm := crowded && random.IntN(3) == 0
	for i := range 2 + random.IntN(2) {
		m := &member{world: w, label: fmt.Sprint(i), link: newSimulatedLink(store, random, calm)}
		opts := pick(random, nil, []ClientOption{WithObserver(m), WithLogger(slog.New(memberLog{slog.DiscardHandler, m}))})
		m.Client = New(m.link, opts...)
		w.members = append(w.members, m)
	}

	var running sync.WaitGroup
	if crowded {
		w.startCrowd(random, &running, calm)
	}
	for _, m := range w.members {
		if calm {
			break
		}
		for range 1 + random.IntN(2) {
			c := &caller{member: m, random: rand.New(rand.NewPCG(seed, random.Uint64()))}
			running.Go(c.run)
		}
		if after := upTo(random, 5*worldLife); after < worldLife {
			running.Go(func() {
				time.Sleep(after)
				m.close()
			})
		}
	}
	running.Wait()
	time.Sleep(max(faultsEnd-time.Since(w.start), 0) + driver.DefaultLease + longestRequest)
	w.checkNothingIsLeft(store)
	for _, m := range w.members {
		m.close()
	}
	// synctest fails the test if a goroutine outlasts this.
	time.Sleep(longestRequest)
}

func (m *member) close() {
	m.isClosed.Store(true)
	began := time.Now()
	if err := m.Close(); err != nil || time.Since(began) > time.Second {
		m.world.errorf("Close took %v, with error %v", time.Since(began), err)
	}
}

// checkNothingIsLeft excuses only a client that was closed, or cannot reach the name.
func (w *world) checkNothingIsLeft(store driver.Store) {
	inspector := New(store)
	defer inspector.Close()
	for _, m := range w.members {
		for _, name := range worldNames {
			info, err := inspector.Inspect(context.Background(), name)
			for _, c := range append(info.Holders, info.Waiters...) {
				if c.Label == m.label && m.canCleanUp(name) {
					w.errorf("%q still has the claim %+v", name, c)
				}
			}
			if err != nil {
				w.errorf("inspect: %v", err)
			}
		}
		if n := m.observed.Load(); n != 0 {
			w.errorf("%d observations of client %s never ended", n, m.label)
		}
		if n := m.session.Len(); n != 0 && !m.isClosed.Load() {
			w.errorf("client %s still has %d cohorts and members", m.label, n)
		}
		if n := m.remembered(m.link.deadName == ""); n != 0 {
			w.errorf("client %s still has %d waiters, leases and releases", m.label, n)
		}
	}
}

func (m *member) canCleanUp(name string) bool { return !m.isClosed.Load() && m.link.deadName != name }

func (m *member) remembered(releasesToo bool) int {
	n := m.waiters.Len() + m.leases.Len() + m.watches.Len()
	if releasesToo {
		n += m.releases.Len()
	}
	return n
}

// takeLocks takes each of the client's mutexes in turn. Everything foreign to the client
// does this, so the client deadlocks if it calls such a thing while it holds one.
func (m *member) takeLocks() {
	m.remembered(true)
	m.session.Len()
	if h := m.latest.Load(); h != nil {
		h.Deadline()
		h.claim.mu.Lock()
		defer h.claim.mu.Unlock()
	}
}

// A lockingContext calls takeLocks.
type lockingContext struct {
	context.Context
	member *member
}

func (ctx lockingContext) Done() <-chan struct{} { ctx.member.takeLocks(); return ctx.Context.Done() }
func (ctx lockingContext) Err() error            { ctx.member.takeLocks(); return ctx.Context.Err() }
func (ctx lockingContext) Value(key any) any     { ctx.member.takeLocks(); return ctx.Context.Value(key) }

type memberLog struct {
	slog.Handler
	member *member
}

func (l memberLog) Enabled(context.Context, slog.Level) bool { l.member.takeLocks(); return false }

func (m *member) RenewalFailed(error) { m.takeLocks() }

func (m *member) Waiting(ctx context.Context, _, _ string) Observation {
	m.takeLocks()
	m.observed.Add(1)
	return memberObservation{ctx, m}
}

type memberObservation struct {
	ctx    context.Context
	member *member
}

func (o memberObservation) Held(int64) context.Context { o.member.takeLocks(); return o.ctx }
func (o memberObservation) Failed(err error)           { o.Ended(err) }
func (o memberObservation) Ended(error)                { o.member.takeLocks(); o.member.observed.Add(-1) }
