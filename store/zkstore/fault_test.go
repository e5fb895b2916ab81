package zkstore

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

// clamp is the longest session that the server of TestFaults grants.
const clamp = 6 * time.Second

// briefTTL is worth waiting out, and outlasts its own grant on a loaded machine.
const briefTTL = 4 * time.Second

func TestFaults(t *testing.T) {
	z := testenv.StartZooKeeper(t, fmt.Sprint("maxSessionTimeout=", clamp.Milliseconds()))
	tests := map[string]func(*testing.T){}
	for name, test := range map[string]func(*scene){
		"CutOffHolderIsToldByTheNegotiatedTimeout": cutOffHolderIsToldByTheNegotiatedTimeout,
		"ExpiredSessionIsReplaced":                 expiredSessionIsReplaced,
		"ShortDisconnectLosesNothing":              shortDisconnectLosesNothing,
		"LostCreateReplyIsAdopted":                 lostCreateReplyIsAdopted,
		"ResendThatOverlapsAGrantGetsIt":           resendThatOverlapsAGrantGetsIt,
		"LateCreateIsRemoved":                      lateCreateIsRemoved,
		"CancelledFirstClaimLeavesNoContainer":     cancelledFirstClaimLeavesNoContainer,
		"BusyClientReconnectsWithWatches":          busyClientReconnectsWithWatches,
		"LostReplyOfAReplacementIsHarmless":        lostReplyOfAReplacementIsHarmless,
		"ReleaseWakesOneWaiter":                    releaseWakesOneWaiter,
		"WaiterThatLeavesPassesNothingOn":          waiterThatLeavesPassesNothingOn,
		"SequenceStartsAgainBeforeItWraps":         sequenceStartsAgainBeforeItWraps,
		"ForgottenNodesAreSwept":                   forgottenNodesAreSwept,
		"CrowdTakesTurns":                          crowdTakesTurns,
		"SessionsAreBounded":                       sessionsAreBounded,
	} {
		tests[name] = func(t *testing.T) {
			s := &scene{T: t, z: z, root: newRoot(), link: testenv.StartProxy(t, z.Addr)}
			s.near, s.linked = clientAt(t, s.root, z.Addr), clientAt(t, s.root, s.link.Addr)
			test(s)
		}
	}
	runAll(t, tests)
}

func toldFirst(t *testing.T, old *baton.Hold, rival outcome) {
	t.Helper()
	if early := old.Deadline().Sub(rival.at); early > 0 {
		t.Fatalf("the rival held %v before the holder's deadline", early)
	}
	is(t, context.Cause(old.Context()), baton.ErrLost)
	if rival.hold.Fence() <= old.Fence() {
		t.Fatalf("fence %d follows fence %d", rival.hold.Fence(), old.Fence())
	}
}

// turns checks that holds come one at a time, in the order of their fences.
type turns struct {
	inside atomic.Int32
	fence  atomic.Int64
}

func (t *turns) take(_ context.Context, h *baton.Hold) error {
	defer t.inside.Add(-1)
	if t.inside.Add(1) > 1 || t.fence.Swap(h.Fence()) >= h.Fence() {
		return fmt.Errorf("the hold of fence %d overlaps another, or is out of order", h.Fence())
	}
	time.Sleep(time.Millisecond)
	return nil
}

func TestCallsHonourTheirContextsOnAFrozenServer(t *testing.T) {
	t.Parallel()
	z := testenv.StartZooKeeper(t)
	store, held := storeAt(t, newRoot(), []string{z.Addr}), newClaim()
	warm, cold := store.Open(&counter{}), store.Open(&counter{})
	_, err := warm.Acquire(t.Context(), held, false)
	ok(t, err)
	z.Freeze()
	for _, s := range []driver.Session{warm, cold} {
		for name, call := range map[string]func(context.Context) error{
			"Acquire":   func(ctx context.Context) error { _, err := s.Acquire(ctx, newClaim(), true); return err },
			"Inspect":   func(ctx context.Context) error { _, err := s.Inspect(ctx, "job"); return err },
			"Release":   func(ctx context.Context) error { return s.Release(ctx, newClaim(), driver.Leave{}) },
			"Downgrade": func(ctx context.Context) error { return s.Downgrade(ctx, held) },
			"Revoke":    func(ctx context.Context) error { return s.Revoke(ctx, held, false) },
			"Probe":     func(ctx context.Context) error { s.Probe(ctx); <-ctx.Done(); return ctx.Err() },
			"Renew": func(ctx context.Context) error {
				batch := []driver.Renewal{{Claim: held, For: held.Life}}
				s.Renew(ctx, batch)
				return batch[0].Err
			},
			"List": func(ctx context.Context) (err error) {
				for _, err = range s.List(ctx, "") {
				}
				return err
			},
		} {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			start := time.Now()
			is(t, call(ctx), context.DeadlineExceeded)
			if took := time.Since(start); took > 2*time.Second {
				t.Errorf("%s took %v", name, took)
			}
			cancel()
		}
	}
	_, err = warm.Inspect(t.Context(), "job")
	is(t, err, driver.ErrUnavailable)
	ok(t, warm.Close())
	ok(t, cold.Close())
}

// A write proves only the touches that a follower has had time to report.
func TestDeadlineCountsFromATouchThatReachedTheLeader(t *testing.T) {
	start := time.Now()
	at := func(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }
	c := &conn{timeout: 16 * time.Second, touched: start, touches: []touch{{at(2), at(3)}, {at(5), at(7)}, {at(9), at(9)}}}
	for _, step := range [][2]int{{1, 16}, {10, 18}, {8, 18}, {12, 21}, {60, 25}} {
		if c.wrote(at(step[0])); !c.validUntil().Equal(at(step[1])) {
			t.Errorf("after a write at %d s the session lasts to %v, want %d s", step[0], c.validUntil().Sub(start), step[1])
		}
	}
}

func cutOffHolderIsToldByTheNegotiatedTimeout(s *scene) {
	old := take(s.T, s.linked, "job", baton.Lease(time.Minute))
	rival := enqueue(s.T, s.near, "job")
	s.link.Blackhole()
	toldFirst(s.T, old, rival())
}

func expiredSessionIsReplaced(s *scene) {
	old, other := take(s.T, s.linked, "job"), take(s.T, s.near, "other")
	waiter, rival := enqueue(s.T, s.linked, "other"), enqueue(s.T, s.near, "job")
	s.link.Refuse()
	next := rival()
	toldFirst(s.T, old, next)
	s.link.Heal()

	is(s.T, old.Unlock(s.Context()), baton.ErrLost)
	ok(s.T, next.hold.Unlock(s.Context()))
	ok(s.T, other.Unlock(s.Context()))
	ok(s.T, waiter().hold.Unlock(s.Context()))
	take(s.T, s.linked, "job")
}

func shortDisconnectLosesNothing(s *scene) {
	h, other := take(s.T, s.linked, "job"), take(s.T, s.near, "other")
	first, second := enqueue(s.T, s.linked, "other"), enqueue(s.T, s.near, "other")
	s.link.Refuse()
	ok(s.T, other.Unlock(s.Context()))
	time.Sleep(300 * time.Millisecond)
	s.link.Heal()
	ok(s.T, first().hold.Unlock(s.Context()))
	second()
	time.Sleep(clamp)
	ok(s.T, h.Unlock(s.Context()))
}

func lostCreateReplyIsAdopted(s *scene) {
	take(s.T, s.linked, "job", baton.Shared()) // so that the next create finds its parent
	fault := s.link.DropReply(testenv.Containing("-lease-shared-"))
	h := take(s.T, s.linked, "job", baton.Shared(), baton.Label("second"))
	nodes := parseQueue(s.nodes("job"))
	if !fault.Fired() || len(nodes) != 2 || nodes[1].seq != 1 || nodes[1].id != h.Token() {
		s.Fatalf("fault fired: %t; nodes are %v, want the first create's", fault.Fired(), nodes)
	}
	info, err := s.near.Inspect(s.Context(), "job")
	if err != nil || info.Holders[1].Fence != h.Fence() {
		s.Fatalf("got %v, %v; want fence %d", info, err, h.Fence())
	}
}

func cancelledFirstClaimLeavesNoContainer(s *scene) {
	take(s.T, s.linked, "other") // so that only the name's node is missing
	fault := s.link.HoldRequest(testenv.Containing("/job\x00\x00\x00\x05" + parentMark))
	_, err := s.linked.Lock(fault.Cancels(s.Context()), "job")
	is(s.T, err, context.Canceled)
	fault.Deliver()
	take(s.T, s.linked, "other too") // a session's requests run in order
	op := operator(s.T, s.z.Addr)
	testenv.Eventually(s.T, 20*time.Second, "the name's node to go", func() bool {
		return !slices.Contains(children(s.T, op, s.root), "job")
	})
}

// This is for the race detector: see socket.awaitWatches.
func busyClientReconnectsWithWatches(s *scene) {
	h := take(s.T, s.near, "job")
	waiter := enqueue(s.T, s.linked, "job")
	for range 30 {
		var calls sync.WaitGroup
		for range 4 {
			calls.Go(func() {
				for range 3 {
					_, _ = s.linked.Inspect(s.Context(), "job") // the reset may hit it
				}
			})
		}
		s.link.Reset()
		calls.Wait()
	}
	ok(s.T, h.Unlock(s.Context()))
	ok(s.T, waiter().hold.Unlock(s.Context()))
}

func lateCreateIsRemoved(s *scene) {
	first := take(s.T, s.linked, "job", baton.Shared())
	fault := s.link.HoldRequest(testenv.Containing("-lease-exclusive-"))
	_, err := s.linked.Lock(fault.Cancels(s.Context()), "job")
	is(s.T, err, context.Canceled)
	fault.Deliver()
	op := operator(s.T, s.z.Addr)
	testenv.Eventually(s.T, clamp, "the node to come and go", func() bool {
		_, stat, err := op.Exists(s.root + "/job")
		return err == nil && stat.Cversion == 3 && stat.NumChildren == 1
	})
	ok(s.T, first.Unlock(s.Context()))
}

func lostReplyOfAReplacementIsHarmless(s *scene) {
	fault := s.link.DropReply(testenv.Containing("-ttl-exclusive-"))
	fixed := take(s.T, s.linked, "fixed", baton.TTL(time.Minute))
	fault.Wait()
	if nodes := s.nodes("fixed"); len(nodes) != 1 {
		s.Fatalf("nodes are %v, want one", nodes)
	}
	ok(s.T, fixed.Unlock(s.Context()))

	h := take(s.T, s.linked, "job")
	fault = s.link.DropReply(testenv.Containing("-lease-shared-"))
	ok(s.T, h.Downgrade(s.Context()))
	fault.Wait()
	ok(s.T, take(s.T, s.near, "job", baton.Shared()).Unlock(s.Context()))
	ok(s.T, h.Unlock(s.Context()))
	take(s.T, s.near, "job")
}

// The first call is given up on but runs to its end, and makes the node timed.
func resendThatOverlapsAGrantGetsIt(s *scene) {
	session, _ := s.sessionVia(s.link.Addr)
	c := newClaim()
	c.Fixed, c.Life = true, time.Hour
	fault := s.link.HoldRequest(testenv.Containing("-ttl-exclusive-"))
	_, err := session.Acquire(fault.Cancels(s.Context()), c, false)
	is(s.T, err, context.Canceled)

	resent, result := time.Now(), make(chan error, 1)
	var status driver.Status
	go func() {
		status, err = session.Acquire(s.Context(), c, false)
		result <- err
	}()
	testenv.Eventually(s.T, patience, "the second call to begin", func() bool {
		session.mu.Lock()
		defer session.mu.Unlock()
		return session.lists[c.Name].asked.After(resent)
	})
	fault.Deliver()
	ok(s.T, <-result)
	info, err := s.near.Inspect(s.Context(), c.Name)
	if err != nil || len(info.Holders) != 1 || info.Holders[0].Fence != status.Fence || len(info.Waiters) != 0 {
		s.Fatalf("got %v, %v; want only fence %d", info, err, status.Fence)
	}
}

func releaseWakesOneWaiter(s *scene) {
	h := take(s.T, s.near, "job")
	var sessions []*session
	var heard []*counter
	for range 6 {
		session, words := s.session()
		s.holds(session, newClaim())
		sessions, heard = append(sessions, session), append(heard, words)
	}
	ok(s.T, h.Unlock(s.Context()))
	for i, session := range sessions {
		_, err := session.Inspect(s.Context(), "job") // its answer follows any event
		ok(s.T, err)
		if woken := heard[i].checks.Load() > 0; woken != (i == 0) {
			s.Errorf("waiter %d was woken: %t", i, woken)
		}
	}
}

func waiterThatLeavesPassesNothingOn(s *scene) {
	h := take(s.T, s.near, "job")
	session, _ := s.session()
	quitter, second, third := newClaim(), newClaim(), newClaim()
	for _, c := range []driver.Claim{quitter, second, third} {
		s.holds(session, c)
	}
	is(s.T, session.Release(s.Context(), quitter, driver.Leave{}), driver.ErrNotHeld)
	if s.holds(session, second) {
		s.Fatal("a waiter holds beside the holder")
	}
	ok(s.T, h.Unlock(s.Context()))
	if !s.holds(session, second) || s.holds(session, third) {
		s.Fatal("the lock did not pass to just the first waiter")
	}
	ok(s.T, session.Release(s.Context(), second, driver.Leave{}))
	if !s.holds(session, third) {
		s.Fatal("the lock did not pass on within the session")
	}
}

func crowdTakesTurns(s *scene) {
	var turns turns
	var callers sync.WaitGroup
	for i := range 128 {
		c := s.near
		if i%8 == 0 {
			c = s.linked
		}
		callers.Go(func() {
			for range 3 {
				if err := c.Do(s.Context(), "job", turns.take, baton.Wait(3*patience)); err != nil {
					s.Error(err)
				}
			}
		})
	}
	callers.Wait()
}

func sequenceStartsAgainBeforeItWraps(s *scene) {
	store := storeAt(s.T, s.root, []string{s.z.Addr})
	store.lastSequence = 3
	op := operator(s.T, s.z.Addr)
	var turns turns
	work := func(ctx context.Context, h *baton.Hold) error {
		if err := turns.take(ctx, h); err != nil {
			return err
		}
		names, _, err := op.Children(s.root + "/job")
		if queue := parseQueue(names); err == nil && queue[0].seq > store.lastSequence {
			return fmt.Errorf("%s holds", queue[0].name)
		}
		return err
	}
	caller := func(t *testing.T) {
		c := clientOf(t, store)
		for range 8 {
			ok(t, c.Do(t.Context(), "job", work, baton.Wait(patience)))
		}
	}
	runAll(s.T, map[string]func(*testing.T){"A": caller, "B": caller, "C": caller})
}

func forgottenNodesAreSwept(s *scene) {
	take(s.T, s.linked, "kept", baton.TTL(time.Hour))
	for i := range 10 {
		take(s.T, s.linked, fmt.Sprint("once:", i), baton.TTL(briefTTL), baton.HoldAtLeast(briefTTL))
	}
	ok(s.T, s.linked.Close())
	time.Sleep(briefTTL + 100*time.Millisecond)
	take(s.T, s.near, "new", baton.TTL(time.Hour))
	op := operator(s.T, s.z.Addr)
	testenv.Eventually(s.T, patience, "only the clock and two names", func() bool { return len(children(s.T, op, s.root)) == 3 })
	_, err := s.near.TryLock(s.Context(), "kept")
	is(s.T, err, baton.ErrBusy)
}

func sessionsAreBounded(s *scene) {
	session, _ := s.session()
	op, owners := operator(s.T, s.z.Addr), map[int64]bool{}
	for i := range 3 * maxLeases {
		c := newClaim()
		c.Mode, c.Life = driver.Shared, clamp+time.Duration(i)*time.Second
		if !s.holds(session, c) {
			s.Fatalf("reader %d must wait", i)
		}
		// Nothing renews the node, so it is read at once.
		nodes := parseQueue(children(s.T, op, s.root+"/job"))
		_, stat, err := op.Exists(s.root + "/job/" + nodes[len(nodes)-1].name)
		ok(s.T, err)
		owners[stat.EphemeralOwner] = true
	}
	if len(owners) != maxLeases {
		s.Fatalf("%d leases took %d sessions, want %d", 3*maxLeases, len(owners), maxLeases)
	}
}
