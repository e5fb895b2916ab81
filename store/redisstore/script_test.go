package redisstore

import (
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

type deaf struct{}

func (deaf) Granted(string, int64, time.Duration) {}
func (deaf) Check(string)                         {}
func (deaf) CheckName(string)                     {}
func (deaf) CheckAll()                            {}

// describe says what a request gave, and what it left in the lock's queue.
func describe(t *testing.T, s *session, name string, status driver.Status, err error) string {
	q, inspectErr := s.Inspect(t.Context(), name)
	text := fmt.Sprintln(name, err, inspectErr, "granted:", status.Fence != 0, "queued:", status.Ticket != 0, "holders told of:", len(status.Holders))
	for i, e := range slices.Concat(q.Holders, q.Waiters) {
		text += fmt.Sprintln(e.ID, e.Mode, e.Owner, e.Life, "holds:", i < len(q.Holders), "left:", e.Left.Round(time.Hour), "revoked:", e.Revoked)
	}
	return text
}

// Each step is a batch, since a fast path may serve only some of its claims.
func TestFastPathsDoWhatTheGeneralOneDoes(t *testing.T) {
	t.Parallel()
	server, served := testenv.StartRedis(t), map[action]int{}
	for seed := range uint64(20) {
		random, names := mathrand.New(mathrand.NewPCG(seed, 0)), []string{"a", "b", "c", "d"}
		fast, general := openOn(t, server, fmt.Sprint(seed, "fast:")), openOn(t, server, fmt.Sprint(seed, "general:"))
		fences := map[*session]map[string]int64{fast: {}, general: {}}
		var claims []driver.Claim
		for step, began := 0, time.Now(); step < 30 && time.Since(began) < driver.WaiterLife/2; step++ { // no waiter may lapse
			a := []action{try, try, wait, release, release, release, releaseUnsure, revoke, downgrade}[random.IntN(9)]
			var batch []driver.Claim
			for _, i := range random.Perm(len(names))[:1+random.IntN(len(names))] {
				c := driver.Claim{Name: names[i], ID: rand.Text(), Mode: pick(random.IntN(6) == 0, driver.Shared, driver.Exclusive), Life: time.Hour}
				if old := slices.IndexFunc(claims, func(old driver.Claim) bool { return old.Name == c.Name }); old >= 0 && (!a.acquires() || random.IntN(4) == 0) {
					if c = claims[old]; a.releases() && random.IntN(5) > 0 {
						claims = slices.Delete(claims, old, old+1)
					}
				} else if a.acquires() {
					claims = append(claims, c)
				}
				batch = append(batch, c)
			}
			results := map[*session]string{}
			for s, fences := range fences {
				var ops []*op
				for _, c := range batch {
					c.Fence = fences[c.ID]
					ops = append(ops, s.newOp(a, &c))
					ops[len(ops)-1].fast *= pick[int64](s == fast, 1, 0)
				}
				s.do(t.Context(), slices.Clone(ops)...)
				for i, o := range ops {
					if o.rest == nil && o.err == nil {
						served[a]++
					}
					status, err := s.status(t.Context(), &batch[i], o)
					if status.Fence != 0 {
						fences[batch[i].ID] = status.Fence
					}
					results[s] += describe(t, s, batch[i].Name, status, err)
				}
			}
			if results[fast] != results[general] && time.Since(began) < driver.WaiterLife {
				t.Fatalf("seed %d, step %d, %s:\nfast: %s\ngeneral: %s", seed, step, a, results[fast], results[general])
			}
		}
	}
	if served[try] == 0 || served[wait] == 0 || served[release] == 0 {
		t.Errorf("the fast paths served only %v", served)
	}
}

func openBare(t *testing.T) *session { return openOn(t, testenv.StartRedis(t), "baton:") }

func openOn(t *testing.T, server *testenv.Redis, prefix string) *session {
	store, err := New(server.Client(), Prefix(prefix), RestartGrace(0))
	if err != nil {
		t.Fatal(err)
	}
	s := store.Open(deaf{}).(*session)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestLateReleaseOfALoneHolderChangesNothing(t *testing.T) {
	t.Parallel()
	s := openBare(t)
	take := func(c driver.Claim) driver.Claim {
		c.ID = rand.Text()
		status, err := s.Acquire(t.Context(), c, false)
		if c.Fence = status.Fence; err != nil || c.Fence == 0 {
			t.Fatalf("got %+v, %v, want a grant", status, err)
		}
		return c
	}
	lapsed := take(driver.Claim{Name: "keeps its minimum", Life: time.Millisecond, MinHold: time.Hour})
	time.Sleep(10 * time.Millisecond)
	released := take(driver.Claim{Name: "has a successor", Mode: driver.Shared, Life: time.Hour})
	if err := s.Release(t.Context(), released, driver.Leave{}); err != nil {
		t.Fatal(err)
	}
	take(released)

	for _, late := range []driver.Claim{lapsed, released} {
		if err := s.Release(t.Context(), late, driver.Leave{}); !errors.Is(err, driver.ErrNotHeld) {
			t.Errorf("%s: got %v, want ErrNotHeld", late.Name, err)
		}
		if q, err := s.Inspect(t.Context(), late.Name); err != nil || len(q.Holders) != 1 {
			t.Errorf("%s: got %+v, %v, want a holder", late.Name, q, err)
		}
	}
}

func TestEveryWaiterAsksAgainByTheTimeAPermitLapses(t *testing.T) {
	t.Parallel()
	s := openBare(t)
	testenv.Eventually(t, time.Minute, "a subscription", s.listen) // or else waiters poll briskly

	// The brief holder is not the first.
	const brief = driver.Heartbeat - 100*time.Millisecond
	var lapses time.Time
	for i, life := range []time.Duration{time.Hour, brief, time.Hour, time.Hour} {
		status := acquirePermit(t, s, life)
		if i == 1 {
			lapses = status.Until
		}
		if status.Recheck > brief+10*time.Millisecond && time.Now().Before(lapses) {
			t.Errorf("claim %d sleeps for %v", i, status.Recheck)
		}
	}
}

// In a busy semaphore no waiter waits long enough to poll.
func TestNewcomerFreesALapsedPermit(t *testing.T) {
	t.Parallel()
	s := openBare(t)
	const brief = 500 * time.Millisecond
	acquirePermit(t, s, time.Hour)
	acquirePermit(t, s, brief)
	acquirePermit(t, s, time.Hour) // waits
	time.Sleep(brief + 10*time.Millisecond)
	acquirePermit(t, s, time.Hour)
	if q, err := s.Inspect(t.Context(), "s"); err != nil || len(q.Holders) != 2 {
		t.Errorf("got %+v, %v, want both permits in use", q, err)
	}
}

// acquirePermit queues for one of the two permits of "s".
func acquirePermit(t *testing.T, s *session, life time.Duration) driver.Status {
	t.Helper()
	status, err := s.Acquire(t.Context(), driver.Claim{Name: "s", ID: rand.Text(), Mode: driver.Permit, Permits: 1, Limit: 2, Life: life}, true)
	if err != nil {
		t.Fatal(err)
	}
	return status
}
