package redisstore

import (
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"strings"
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

// describe says what a request gave, and what it left in the lock's keys.
func describe(t *testing.T, s *session, name string, status driver.Status, err error) string {
	q, inspectErr := s.Inspect(t.Context(), name)
	text := fmt.Sprintln(name, err, inspectErr, "granted:", status.Fence != 0, "queued:", status.Ticket != 0, "told of a holder:", len(status.Holders) > 0)
	for i, e := range slices.Concat(q.Holders, q.Waiters) {
		text += fmt.Sprintln(e.ID, e.Mode, e.Owner, e.Life, "holds:", i < len(q.Holders), "left:", e.Left.Round(time.Hour), e.MinHold.Round(time.Hour), "revoked:", e.Revoked)
	}
	lock, queue := string(s.keys.appendLock(nil, name)), string(s.keys.appendQueue(nil, "", name))
	return text + fmt.Sprintln("TTL:", s.rdb.PTTL(t.Context(), lock).Val().Round(time.Hour), "queue:", s.rdb.ZCard(t.Context(), queue).Val())
}

// A notified listener records what the scripts tell their own session.
type notified struct {
	deaf
	text string
}

func (n *notified) Granted(id string, _ int64, _ time.Duration) { n.text += "granted " + id + "\n" }
func (n *notified) Check(id string)                             { n.text += "check " + id + "\n" }

// Each step is a batch, since a fast path may serve only some of its claims.
func TestFastPathsDoWhatTheGeneralOneDoes(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	const last = "return complete and outcomes or"
	counting := compile(strings.Replace(mainScript().source.(string), last,
		"if complete then redis.call('SADD', 'served', string.match(ARGV[1], '^%a+ ,?q?') .. type(outcomes)) end "+last, 1))
	for seed := range uint64(60) {
		random, names := mathrand.New(mathrand.NewPCG(seed, 0)), []string{"a", "b", "c"}
		fast, general := openOn(t, server, fmt.Sprint(seed, "fast:")), openOn(t, server, fmt.Sprint(seed, "general:"))
		fast.script, general.script = counting, compile(`return require('batch')(require('queue'), {})`)
		fences := map[*session]map[string]int64{fast: {}, general: {}}
		newClaim := func(name string) driver.Claim {
			c := driver.Claim{Name: name, ID: rand.Text(), Mode: driver.Mode(seed % 3), Life: time.Hour}
			if random.IntN(6) == 0 {
				c.Mode = driver.Mode(random.IntN(3))
			}
			if c.MinHold = pick(random.IntN(20) == 0, 2*time.Hour, 0); c.Mode == driver.Permit {
				c.Permits, c.Limit = pick(random.IntN(6) == 0, 2, 1), pick(random.IntN(20) == 0, 3, 2)
			}
			return c
		}
		var claims []driver.Claim
		for step, began := 0, time.Now(); step < 40 && time.Since(began) < driver.WaiterLife/3; step++ { // no waiter may come near its end
			a := []action{try, wait, wait, wait, wait, wait, release, release, release, release, releaseUnsure, revoke, downgrade, renew}[random.IntN(14)]
			var batch []driver.Claim
			for _, i := range random.Perm(len(names))[:1+random.IntN(len(names))] {
				c := newClaim(names[i])
				if old := slices.IndexFunc(claims, func(old driver.Claim) bool { return old.Name == c.Name }); old >= 0 && (!a.acquires() || random.IntN(6) == 0) {
					if c = claims[old]; a.releases() && random.IntN(8) > 0 {
						claims = slices.Delete(claims, old, old+1)
					}
				} else if a.acquires() {
					claims = append(claims, c)
				}
				batch = append(batch, c)
			}
			if name := names[random.IntN(len(names))]; random.IntN(8) == 0 { // as if its holders had lapsed
				server.Client().Del(t.Context(), fast.keys.prefix+name, general.keys.prefix+name)
			}
			results := map[*session]string{}
			for s, fences := range fences {
				var ops []*op
				for _, c := range batch {
					c.Fence = fences[c.ID]
					o := s.newOp(a, &c)
					if ops = append(ops, o); a == renew {
						o.request = appendNumber(appendNumber(o.request, int64(step%3)*time.Hour.Milliseconds()), 1)
					}
				}
				heard := new(notified)
				s.listener = heard
				s.do(t.Context(), slices.Clone(ops)...)
				for i, o := range ops {
					status := driver.Status{Ticket: pick(o.code == "busy", o.rest.int(0), 0), Holders: parseHolders("", o.rest.text(3), 0)}
					status.Fence = pick(o.code == "granted", o.fence, 0)
					results[s] += o.code + describe(t, s, batch[i].Name, status, o.err)
					q, _ := s.Inspect(t.Context(), batch[i].Name)
					for _, holder := range q.Holders {
						fences[holder.ID] = holder.Fence
					}
				}
				results[s] += fmt.Sprint(slices.Sorted(strings.Lines(heard.text)))
			}
			if results[fast] != results[general] && time.Since(began) < driver.WaiterLife/2 {
				t.Fatalf("seed %d, step %d, %s:\nfast: %s\ngeneral: %s", seed, step, a, results[fast], results[general])
			}
		}
	}
	// A try, a wait and a release, each on a free lock and on a busy one; and a renewal.
	if served := server.Client().SMembers(t.Context(), "served").Val(); len(served) != 7 {
		t.Errorf("the fast paths served only %q", served)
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
