package redisstore

import (
	"cmp"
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

// editedLayout runs a changed copy of the batch script.
type editedLayout struct {
	ownLayout
	batch *script
}

func (l editedLayout) scripts() (*script, string) { return l.batch, inspectLua }

// edited replaces each odd argument by the next. No waiter lapses in the result,
// however slowly the test runs.
func edited(t *testing.T, edits ...string) editedLayout {
	source := batchScript().source
	for edit := range slices.Chunk(append(edits, "WAITER_LIFE = 3000", "WAITER_LIFE = 600000", "WAITER_LIFE - BLIND", "0"), 2) {
		if strings.Count(source, edit[0]) != 1 {
			t.Fatalf("the script does not have %q once", edit[0])
		}
		source = strings.Replace(source, edit[0], edit[1], 1)
	}
	return editedLayout{batch: newScript(source)}
}

type deaf struct{}

func (deaf) Granted(string, int64, time.Duration) {}
func (deaf) Check(string)                         {}
func (deaf) CheckName(string)                     {}
func (deaf) CheckAll()                            {}

// A step is one request of one of three sessions.
type step struct {
	session              int
	claim                driver.Claim
	release, try, revoke bool
}

// play runs the step, and describes its result and the queue that it leaves.
func (s step) play(t *testing.T, sessions []driver.Session) string {
	ctx, session := t.Context(), sessions[s.session]
	inspect := func() driver.Queue {
		q, err := session.Inspect(ctx, s.claim.Name)
		if err != nil {
			t.Fatal(err)
		}
		return q
	}
	var status driver.Status
	var err error
	if s.revoke {
		err = session.Revoke(ctx, s.claim, false)
	} else if s.release {
		for _, holder := range inspect().Holders {
			if holder.ID == s.claim.ID {
				s.claim.Fence = holder.Fence
			}
		}
		err = session.Release(ctx, s.claim, driver.Leave{})
	} else {
		status, err = session.Acquire(ctx, s.claim, !s.try)
	}
	q := inspect()
	if !slices.IsSortedFunc(q.Holders, func(a, b driver.Entry) int { return cmp.Compare(a.Fence, b.Fence) }) {
		t.Errorf("fences do not rise: %+v", q.Holders)
	}
	text := fmt.Sprintln(err, "granted:", status.Fence != 0, "queued:", status.Ticket != 0, "told of a holder:", len(status.Holders) > 0)
	for i, e := range slices.Concat(q.Holders, q.Waiters) {
		text += fmt.Sprintln(e.ID, e.Mode, e.Permits, "holds:", i < len(q.Holders), "raised:", e.Left > 30*time.Minute, "revoked:", e.Revoked, "minimum:", e.MinHold > 0)
	}
	return text
}

func TestRelayDoesWhatTheGeneralPathDoes(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	layouts := []layout{
		edited(t, "if done then", "if done then call('HINCRBY', 'relayed', kind .. sub(given, 46, 46) .. (queued and 'q' or ''), '1')"),
		edited(t, "if not (gate or renewing) then\n  for", "if false then\n  for"),
	}
	x, s := driver.Claim{}, driver.Claim{Mode: driver.Shared}
	p1, p2 := driver.Claim{Mode: driver.Permit, Permits: 1, Limit: 3}, driver.Claim{Mode: driver.Permit, Permits: 2, Limit: 3}
	lasting := driver.Claim{Mode: driver.Permit, Permits: 1, Limit: 3, MinHold: time.Hour}
	cron := driver.Claim{MinHold: 2 * time.Hour}
	for seed, mix := range []struct {
		crowd int // the most claims at a time
		modes []driver.Claim
	}{
		{16, []driver.Claim{x}},
		{16, []driver.Claim{s, s, s, x}},
		{16, []driver.Claim{p1}},
		{16, []driver.Claim{p1, p1, p2}},
		{16, []driver.Claim{x, s, s, p1, p1, p2}},
		{16, []driver.Claim{p1, p1, p1, p1, p1, p1, p1, p1, lasting}},
		{1, []driver.Claim{x, s, p1, lasting, cron}},
		{3, []driver.Claim{x, s, s, p1, lasting, cron}},
	} {
		var sessions [2][]driver.Session
		for i, l := range layouts {
			store, err := New(server.Client(), Prefix(fmt.Sprint(i, ":")), RestartGrace(0))
			if err != nil {
				t.Fatal(err)
			}
			store.layout = l
			for range 3 {
				session := store.Open(deaf{})
				t.Cleanup(func() { _ = session.Close() })
				sessions[i] = append(sessions[i], session)
			}
		}

		random := mathrand.New(mathrand.NewPCG(uint64(seed), 0))
		var live []step // oldest first
		var name string
		for n := range 250 {
			if len(live) == 0 && (n == 0 || random.IntN(2) == 0) {
				name = fmt.Sprint(seed, "-", n) // leave the minimum holds behind
			}
			next := step{session: random.IntN(3), claim: mix.modes[random.IntN(len(mix.modes))]}
			next.claim.Name, next.claim.ID, next.claim.Life = name, rand.Text(), time.Hour
			switch roll := random.IntN(mix.crowd); {
			case random.IntN(8) == 0 && len(live) > 0 && next.claim.Mode == driver.Exclusive:
				next.try = true
			case roll >= len(live):
				live = append(live, next)
			case random.IntN(6) == 0:
				next = live[roll] // a poll
				next.revoke = random.IntN(4) == 0
			default:
				i := random.IntN(roll/2 + 1) // most often a holder
				next, live = live[i], slices.Delete(slices.Clone(live), i, i+1)
				next.release = true
			}
			var results [2]string
			for i := range results {
				results[i] = next.play(t, sessions[i])
				if mix.crowd == 1 { // among others, a holder that leaves may not cut the key's TTL
					results[i] += fmt.Sprintln("key's TTL:", server.Client().PTTL(t.Context(), fmt.Sprint(i, ":", name)).Val().Round(time.Hour))
				}
			}
			if got, want := results[0], results[1]; got != want {
				t.Fatalf("seed %d, step %d, %+v:\nwith relay.lua: %s\nwithout: %s", seed, n, next, got, want)
			}
		}
	}
	// An operation's letter, its mode, and whether the name had a queue.
	relayed := server.Client().HGetAll(t.Context(), "relayed").Val()
	for want := range strings.FieldsSeq("ax axq Wx Ws Wp wxq Wsq Wpq rx rs rp rxq rsq rpq") {
		if relayed[want] == "" {
			t.Errorf("relay.lua never served %s, but only %v", want, relayed)
		}
	}
}

func openBare(t *testing.T) *session {
	store, err := New(testenv.StartRedis(t).Client(), RestartGrace(0))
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

	// The brief holder is second, where relay.lua does not look.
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

// In a busy semaphore no waiter waits long enough to poll, and a hand-over looks
// at no holder but the first.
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
