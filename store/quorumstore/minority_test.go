package quorumstore_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store/quorumstore"
)

// prompt is well below the three seconds that a call to a silent server takes.
const prompt = 2 * time.Second

var faults = map[string]struct{ begin, end func(node) }{
	"dead":        {func(n node) { n.Kill() }, func(n node) { n.Start() }},
	"frozen":      {func(n node) { n.Freeze() }, func(n node) { n.Thaw() }},
	"black-holed": {func(n node) { n.link.Blackhole() }, func(n node) { n.link.Heal() }},
	"restarted":   {func(n node) { n.Restart() }, func(node) {}},
}

func wantBusy(t *testing.T, c *client, name string) {
	t.Helper()
	if _, err := c.TryLock(t.Context(), name); !errors.Is(err, baton.ErrBusy) {
		t.Fatalf("got %v, want ErrBusy", err)
	}
}

// wait returns once c is in the queue for name. The result gives its hold.
func wait(t *testing.T, c *client, name string) func() *baton.Hold {
	var h *baton.Hold
	done := make(chan error, 1)
	go func() {
		var err error
		h, err = c.Lock(t.Context(), name, baton.Wait(patience))
		done <- err
	}()
	testenv.Eventually(t, patience, "a waiter", func() bool { return quorumstore.Remembered(c.session) >= 2 })
	return func() *baton.Hold {
		must(t, <-done)
		return h
	}
}

func TestOneOfThreeFails(t *testing.T) {
	t.Parallel()
	for name, fault := range faults {
		for i := range 3 {
			t.Run(fmt.Sprint(name, i), func(t *testing.T) {
				t.Parallel()
				ns := start(t, 3)
				a, b := ns.client(t), ns.client(t)
				kept, passed := a.lock(t, "kept"), a.lock(t, "passed")
				next := wait(t, b, "passed")
				testenv.Eventually(t, patience, "a queue", func() bool {
					info, err := a.Inspect(t.Context(), "passed")
					return err == nil && len(info.Waiters) == 1
				})

				fault.begin(ns[i])
				for step, do := range []func(){
					func() { must(t, passed.Unlock(t.Context())); passed = next() },
					func() { must(t, passed.Unlock(t.Context())) },
					func() { must(t, a.lock(t, "new").Unlock(t.Context())) },
					func() { wantBusy(t, b, "kept") },
				} {
					began := time.Now()
					if do(); time.Since(began) > prompt {
						t.Errorf("step %d took %v", step, time.Since(began))
					}
				}
				contend(t, 5, a, b)
				outlive(t, kept)
				wantBusy(t, b, "kept")
				must(t, kept.Unlock(t.Context()))

				fault.end(ns[i])
				// Sooner than the lease of "kept" would end there.
				testenv.Eventually(t, 6*time.Second, "no claim to be left", func() bool {
					return ns[i].holder("kept")+ns[i].holder("passed")+ns[i].holder("new")+ns[i].holder("counter") == ""
				})
			})
		}
	}
}

func TestAnOutageCostsBoundedMemoryAndCloseEndsAll(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"dead", "frozen", "black-holed"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := start(t, 3)
			goroutines := track(t)
			c := ns.client(t)
			faults[name].begin(ns[0])
			contend(t, 3, c)
			for i := range quorumstore.MaxBacklog + 300 {
				must(t, c.lock(t, fmt.Sprint(i)).Unlock(t.Context()))
			}
			if goroutines() == 0 {
				t.Fatal("the count misses the client's goroutines")
			}
			testenv.Eventually(t, patience, "few goroutines and entries", func() bool {
				return goroutines() < 40 && quorumstore.Remembered(c.session) < quorumstore.MaxBacklog+20
			})
			must(t, c.Close())
			testenv.Eventually(t, 10*time.Second, "no goroutine", func() bool { return goroutines() == 0 })
		})
	}
}

func TestTwoOfFiveDown(t *testing.T) {
	t.Parallel()
	ns := start(t, 5)
	a, b := ns.client(t), ns.client(t)
	h := a.lock(t, "kept")
	ns[0].Kill()
	ns[1].Freeze()
	contend(t, 5, a, b)
	outlive(t, h)
	wantBusy(t, b, "kept")
}

// bareHold returns a hold that the first server does not have.
func bareHold(t *testing.T, ns nodes, c *client) *baton.Hold {
	must(t, ns[0].Client().Set(t.Context(), "baton:a", "taken", 0).Err())
	h := c.lock(t, "a")
	testenv.Eventually(t, patience, "every answer", func() bool { return quorumstore.Remembered(c.session) == 0 })
	must(t, ns[0].Client().Del(t.Context(), "baton:a").Err())
	return h
}

func TestBareMajorityOutlivesOneOfItsServers(t *testing.T) {
	t.Parallel()
	for _, waiters := range []int{0, 3} {
		t.Run(fmt.Sprint(waiters, "waiters"), func(t *testing.T) {
			t.Parallel()
			ns := start(t, 3)
			h := bareHold(t, ns, ns.client(t))
			for range waiters {
				wait(t, ns.client(t), "a")
			}
			ns[1].Kill()
			outlive(t, h)
			if ns[0].holder("a") != h.Token() {
				t.Error("the third server lacks the hold")
			}
		})
	}
}

func TestBareMajorityOfFarServersGrants(t *testing.T) {
	t.Parallel()
	ns := start(t, 3)
	c := ns.client(t)
	must(t, ns[0].Client().Set(t.Context(), "baton:a", "taken", 0).Err())
	ns[1].link.SetLatency(160 * time.Millisecond)
	ns[2].link.SetLatency(160 * time.Millisecond)
	_, err := c.TryLock(t.Context(), "a")
	must(t, err)
}

func TestNoMajorityIsUnavailable(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"dead", "black-holed"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := start(t, 3)
			c := ns.client(t)
			ns.client(t).lock(t, "held")
			faults[name].begin(ns[1])
			faults[name].begin(ns[2])
			for _, lock := range []string{"held", "free"} {
				for _, acquire := range []func(context.Context, string, ...baton.Option) (*baton.Hold, error){c.TryLock, c.Lock} {
					ctx, cancel := context.WithTimeout(t.Context(), time.Second)
					_, err := acquire(ctx, lock)
					cancel()
					if !errors.Is(err, baton.ErrUnavailable) || errors.Is(err, baton.ErrBusy) {
						t.Errorf("%s: got %v, want ErrUnavailable", lock, err)
					}
				}
			}
		})
	}
}

// wantToldFirst fails if the rival gets the name while h is live.
func wantToldFirst(t *testing.T, h *baton.Hold, rival *client) {
	t.Helper()
	next := rival.lock(t, "a")
	if cause := context.Cause(h.Context()); !errors.Is(cause, baton.ErrLost) {
		t.Fatalf("the rival holds, and the holder has been told %v", cause)
	}
	if next.Fence() <= h.Fence() {
		t.Errorf("fence %d after %d", next.Fence(), h.Fence())
	}
}

func TestHolderInAMinorityIsToldFirst(t *testing.T) {
	t.Parallel()
	ns := start(t, 3)
	rival := ns.relink(t).client(t)
	h := ns.client(t).lock(t, "a", baton.Lease(3*time.Second))
	ns[1].link.Blackhole()
	ns[2].link.Blackhole()
	wantToldFirst(t, h, rival)
}

func TestSecondWaiterIsToldThatThereIsNoMajority(t *testing.T) {
	t.Parallel()
	ns := start(t, 3)
	c := ns.client(t)
	ns.client(t).lock(t, "a", baton.TTL(time.Minute))
	var first sync.WaitGroup
	first.Go(func() {
		if _, err := c.Lock(t.Context(), "a"); err == nil {
			t.Error("the first waiter got a lock that is held")
		}
	})
	t.Cleanup(first.Wait)
	testenv.Eventually(t, patience, "a waiter", func() bool {
		info, err := c.Inspect(t.Context(), "a")
		return err == nil && len(info.Waiters) == 1
	})
	ns[1].Kill()
	ns[2].Kill()
	for _, name := range []string{"b", "a"} { // from the first, the client learns of the outage
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		_, err := c.Lock(ctx, name)
		if !errors.Is(err, baton.ErrUnavailable) || ctx.Err() != nil {
			t.Errorf("%s: got %v, want ErrUnavailable without a wait in the queue", name, err)
		}
		cancel()
	}
}

func TestWaitersSitOutTheLossOfAMajority(t *testing.T) {
	t.Parallel()
	ns := start(t, 3)
	holder := ns.client(t)
	h := holder.lock(t, "a", baton.TTL(time.Minute))
	const waiters = 10
	results := make(chan error, waiters)
	for range waiters {
		c := ns.client(t)
		go func() { results <- c.Do(t.Context(), "a", func(context.Context, *baton.Hold) error { return nil }) }()
	}
	testenv.Eventually(t, patience, "the waiters", func() bool {
		info, err := holder.Inspect(t.Context(), "a")
		return err == nil && len(info.Waiters) == waiters
	})
	// They move from the first server to the second. They cannot leave the first, so
	// they need new ids, and by then there is no majority.
	ns[0].Freeze()
	time.Sleep(2500 * time.Millisecond)
	ns[1].Freeze()
	time.Sleep(14 * time.Second)
	ns[0].Thaw()
	ns[1].Thaw()
	// The servers first work through the hundreds of connections that were given up meanwhile.
	testenv.Eventually(t, patience, "a majority to answer", func() bool {
		_, err := holder.Inspect(t.Context(), "a")
		return err == nil
	})
	if len(results) > 0 {
		t.Fatalf("%d waiters gave up, one with: %v", len(results), <-results)
	}
	must(t, h.Unlock(t.Context()))
	for range waiters {
		must(t, <-results)
	}
}
