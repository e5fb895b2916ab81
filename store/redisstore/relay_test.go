package redisstore

import (
	"cmp"
	"crypto/rand"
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
		edited(t, "if done then", "if done then call('HINCRBY', 'relayed', kind .. sub(given, 46, 46), '1')"),
		edited(t, "if not (gate or renewing) then\n  for", "if false then\n  for"),
	}
	x, s := driver.Claim{}, driver.Claim{Mode: driver.Shared}
	p1, p2 := driver.Claim{Mode: driver.Permit, Permits: 1, Limit: 3}, driver.Claim{Mode: driver.Permit, Permits: 2, Limit: 3}
	lasting := driver.Claim{Mode: driver.Permit, Permits: 1, Limit: 3, MinHold: time.Hour}
	for seed, modes := range [][]driver.Claim{{x}, {s, s, s, x}, {p1}, {p1, p1, p2}, {x, s, s, p1, p1, p2}, {p1, p1, p1, p1, p1, p1, p1, p1, lasting}} {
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
		for n := range 250 {
			next := step{session: random.IntN(3), claim: modes[random.IntN(len(modes))]}
			next.claim.Name, next.claim.ID, next.claim.Life = fmt.Sprint(seed), rand.Text(), time.Hour
			switch roll := random.IntN(16); {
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
			if got, want := next.play(t, sessions[0]), next.play(t, sessions[1]); got != want {
				t.Fatalf("seed %d, step %d, %+v:\nwith relay.lua: %s\nwithout: %s", seed, n, next, got, want)
			}
		}
	}
	if relayed := server.Client().HGetAll(t.Context(), "relayed").Val(); len(relayed) != 7 {
		t.Errorf("relay.lua did not take each of its steps in each mode: %v", relayed)
	}
}

func TestEveryWaiterAsksAgainByTheTimeAPermitLapses(t *testing.T) {
	t.Parallel()
	store, err := New(testenv.StartRedis(t).Client(), RestartGrace(0))
	if err != nil {
		t.Fatal(err)
	}
	s := store.Open(deaf{}).(*session)
	defer s.Close()
	testenv.Eventually(t, time.Minute, "a subscription", s.listen) // or else waiters poll briskly

	// The brief holder is second, where relay.lua does not look.
	const brief = driver.Heartbeat - 100*time.Millisecond
	var lapses time.Time
	for i, life := range []time.Duration{time.Hour, brief, time.Hour, time.Hour} {
		status, err := s.Acquire(t.Context(), driver.Claim{Name: "s", ID: rand.Text(), Mode: driver.Permit, Permits: 1, Limit: 2, Life: life}, true)
		if err != nil {
			t.Fatal(err)
		}
		if i == 1 {
			lapses = status.Until
		}
		if status.Recheck > brief+10*time.Millisecond && time.Now().Before(lapses) {
			t.Errorf("claim %d sleeps for %v", i, status.Recheck)
		}
	}
}
