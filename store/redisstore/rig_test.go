package redisstore_test

import (
	"context"
	"flag"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver/drivertest"
	"github.com/batonlock/baton/internal/testenv"
)

const (
	// patience bounds a wait that should end well before it.
	patience = 45 * time.Second
	// slack is what a loaded machine may add to a promised time.
	slack = time.Second
)

func TestMain(m *testing.M) {
	logging.Disable() // its lines about stopped servers would bury a failure
	// These tests mostly sleep. Two at a time, they come near go test's timeout.
	_ = flag.Set("test.parallel", "16")
	m.Run()
}

// modes has the ways to hold a lock. Each conflicts with an exclusive rival.
var modes = map[string]baton.Option{
	"exclusive": nil,
	"shared":    baton.Shared(),
	"permit":    baton.Permits(2, 3),
	"ttl":       baton.TTL(50 * time.Second),
}

// readyServer starts a server, and waits until it has the script and grants locks.
func readyServer(t *testing.T, args ...string) *testenv.Redis {
	t.Helper()
	server := testenv.StartRedis(t, args...)
	c := connect(t, server.URL())
	must(t, mustLock(t, c, "warm").Unlock(t.Context()))
	must(t, c.Close())
	return server
}

// suites lets two conformance suites run at once. Each has load tests, and more
// would starve the rest of the process on two cores.
var suites = make(chan struct{}, 2)

func runSuite(t *testing.T, h drivertest.Harness) {
	suites <- struct{}{}
	defer func() { <-suites }()
	drivertest.Run(t, h)
}

// runEach runs a subtest for each case. They mostly sleep, so all run at once,
// whatever -parallel says.
func runEach[C any](t *testing.T, cases map[string]C, test func(*testing.T, C)) {
	var wg sync.WaitGroup
	for name, c := range cases {
		wg.Go(func() { t.Run(name, func(t *testing.T) { test(t, c) }) })
	}
	wg.Wait()
}

func mustLock(t *testing.T, c *baton.Client, name string, opts ...baton.Option) *baton.Hold {
	t.Helper()
	h, err := c.Lock(t.Context(), name, append(opts, baton.Wait(patience))...)
	must(t, err)
	return h
}

// A contender waits for a lock, and is the outside observer of its holders.
type contender struct {
	done chan struct{}
	hold *baton.Hold
	err  error
	at   time.Time // when Lock returned
}

// contend starts a rival. It fails the test if it gets the lock while one of
// the earlier holds is live, or without a higher fence.
func contend(t *testing.T, c *baton.Client, name string, mode baton.Option, earlier ...*baton.Hold) *contender {
	r := &contender{done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.hold, r.err = c.Lock(t.Context(), name, mode, baton.Wait(patience))
		if r.at = time.Now(); r.err != nil {
			return
		}
		for _, h := range earlier {
			if h.Context().Err() == nil {
				t.Errorf("%s has two holders", name)
			}
			if r.hold.Fence() <= h.Fence() {
				t.Errorf("%s: fence %d follows %d", name, r.hold.Fence(), h.Fence())
			}
		}
	}()
	t.Cleanup(func() { <-r.done })
	return r
}

func (r *contender) await(t *testing.T) *baton.Hold {
	t.Helper()
	<-r.done
	must(t, r.err)
	return r.hold
}

// within awaits the rival, which must have had the lock by limit after since.
func (r *contender) within(t *testing.T, since time.Time, limit time.Duration) *baton.Hold {
	t.Helper()
	h := r.await(t)
	if late := r.at.Sub(since); late > limit+slack {
		t.Errorf("the waiter was %v late, want at most %v", late, limit)
	}
	return h
}

func awaitWaiters(t *testing.T, c *baton.Client, name string, n int) {
	t.Helper()
	testenv.Eventually(t, patience, "the waiters to queue", func() bool {
		info, err := c.Inspect(t.Context(), name)
		return err == nil && len(info.Waiters) == n
	})
}

// wantHolder checks that h is live, and the only holder in the store.
func wantHolder(t *testing.T, c *baton.Client, name string, h *baton.Hold) baton.Claim {
	t.Helper()
	must(t, context.Cause(h.Context()))
	info, err := c.Inspect(t.Context(), name)
	must(t, err)
	if len(info.Holders) != 1 || info.Holders[0].Fence != h.Fence() {
		t.Fatalf("%s: got holders %+v, want only fence %d", name, info.Holders, h.Fence())
	}
	return info.Holders[0]
}

func wantFree(t *testing.T, c *baton.Client, name string) {
	t.Helper()
	info, err := c.Inspect(t.Context(), name)
	must(t, err)
	if len(info.Holders)+len(info.Waiters) > 0 {
		t.Fatalf("left behind: %+v", info)
	}
}

// wantLoss checks that the holder hears of its loss within a third of a lease.
func wantLoss(t *testing.T, h *baton.Hold) {
	t.Helper()
	select {
	case <-h.Context().Done():
		wantErr(t, context.Cause(h.Context()), baton.ErrLost)
	case <-time.After(5*time.Second + slack):
		t.Fatal("the holder was not told")
	}
}

// handOver passes a lock from one client to a waiter of the other.
func handOver(t *testing.T, from, to *baton.Client, name string) {
	t.Helper()
	h := mustLock(t, from, name)
	rival := contend(t, to, name, nil, h)
	awaitWaiters(t, from, name, 1)
	must(t, h.Extend(t.Context(), time.Minute))
	must(t, h.Unlock(t.Context()))
	must(t, rival.within(t, time.Now(), time.Second).Unlock(t.Context()))
}
