package zkstore

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

// A listing's size grows with the queue, so a crowd takes linear time only if few callers list.
func TestCrowdOnOneNameListsRarely(t *testing.T) {
	const callers = 3000 // more than one session has room for
	z := testenv.StartZooKeeper(t)
	c := clientAt(t, newRoot(), z.Addr)
	var turns turns
	var failures atomic.Int32
	var crowd sync.WaitGroup
	for range callers {
		crowd.Go(func() {
			if err := c.Do(t.Context(), "job", turns.take, baton.Wait(6*patience)); err != nil && failures.Add(1) == 1 {
				t.Error(err)
			}
		})
	}
	crowd.Wait()
	listings := listings(z)
	t.Logf("%d listings, %d requests", listings, z.Metric("packets_received"))
	if failures.Load() > 0 || listings == 0 || listings > callers/5 {
		t.Errorf("%d callers had %d failures and made %d listings", callers, failures.Load(), listings)
	}
}

// A waiter asks again if the news of its grant leaves it too little time, as after a long wait.
func TestHolderThatAsksAgainListsNothing(t *testing.T) {
	t.Parallel()
	s := &scene{T: t, z: testenv.StartZooKeeper(t), root: newRoot()}
	session, _ := s.session()
	c := newClaim()
	s.holds(session, c)
	before := listings(s.z)
	if !s.holds(session, c) || listings(s.z) != before {
		t.Errorf("it made %d listings", listings(s.z)-before)
	}
	ok(t, session.Revoke(t.Context(), c, false))
	_, err := session.Acquire(t.Context(), c, true)
	is(t, err, driver.ErrRevoked)
}

func listings(z *testenv.ZooKeeper) int {
	return z.Metric("response_packet_get_children_cache_hits") + z.Metric("response_packet_get_children_cache_misses")
}

// Waiters that give up must neither let the next one in early, nor leave it asleep.
func TestLockPassesOverWaitersThatLeft(t *testing.T) {
	t.Parallel()
	s := &scene{T: t, z: testenv.StartZooKeeper(t), root: newRoot()}
	mine, heard := s.session()
	theirs, _ := s.session()
	holder, quitter, second, stranger, lateQuitter, last := newClaim(), newClaim(), newClaim(), newClaim(), newClaim(), newClaim()
	for _, c := range []driver.Claim{holder, quitter, second} {
		s.holds(mine, c)
	}
	s.holds(theirs, stranger)
	s.holds(mine, lateQuitter)
	s.holds(mine, last)
	is(t, mine.Release(t.Context(), quitter, driver.Leave{}), driver.ErrNotHeld)
	ok(t, mine.Release(t.Context(), holder, driver.Leave{}))
	if woken := heard.checks.Load(); woken != 1 || !s.holds(mine, second) {
		t.Fatalf("%d claims were woken, want only the second, which holds", woken)
	}
	is(t, mine.Release(t.Context(), lateQuitter, driver.Leave{}), driver.ErrNotHeld)
	ok(t, mine.Release(t.Context(), second, driver.Leave{}))
	if s.holds(mine, last) || !s.holds(theirs, stranger) {
		t.Fatal("the lock passed over another client's waiter")
	}
}

func TestWatchedHoldsAreRenewedInOneWrite(t *testing.T) {
	t.Parallel()
	z, root := testenv.StartZooKeeper(t), newRoot()
	link := testenv.StartProxy(t, z.Addr)
	s := &scene{T: t, z: z, root: root}
	session, _ := s.sessionVia(link.Addr)
	batch := make([]driver.Renewal, 2*checksAtOnce)
	for i := range batch {
		c := newClaim()
		c.Name = fmt.Sprint("job", i)
		s.holds(session, c)
		batch[i] = driver.Renewal{Claim: c, For: c.Life}
		if i%16 == 15 { // as the client would, or a slow machine lets the first ones lapse
			session.Renew(t.Context(), batch[:i+1])
		}
	}
	session.Probe(t.Context())
	c, err := session.connFor(0)
	ok(t, err)
	path := func(i int) string { return root + "/" + batch[i].Claim.Name + "/" + s.nodes(batch[i].Claim.Name)[0] }
	testenv.Eventually(t, patience, "every node to be watched", func() bool {
		session.mu.Lock()
		defer session.mu.Unlock()
		return !slices.ContainsFunc(batch, func(r driver.Renewal) bool { return !c.unchanged(session.known(r.Claim).path()) })
	})
	before := z.Metric("cnt_updatelatency")
	session.Renew(t.Context(), batch)
	if writes := z.Metric("cnt_updatelatency") - before; writes != 1 {
		t.Errorf("%d holds took %d writes", len(batch), writes)
	}

	// The events are still on their way when the renewal begins.
	const deleted, revoked = 5, 7
	op, deletedPath, revokedPath := operator(t, z.Addr), path(deleted), path(revoked)
	link.Blackhole()
	ok(t, op.Delete(deletedPath, anyVersion))
	_, err = op.Set(revokedPath, []byte("__REVOKE__"), anyVersion)
	ok(t, err)
	var renewal sync.WaitGroup
	renewal.Go(func() { session.Renew(t.Context(), batch) })
	time.Sleep(100 * time.Millisecond)
	link.Heal()
	renewal.Wait()
	for i, r := range batch {
		is(t, r.Err, map[int]error{deleted: driver.ErrLost, revoked: driver.ErrRevoked}[i])
	}
}

func TestWatchedTTLHoldIsCheckedWithNoRequest(t *testing.T) {
	t.Parallel()
	z, root := testenv.StartZooKeeper(t), newRoot()
	link := testenv.StartProxy(t, z.Addr)
	s := &scene{T: t, z: z, root: root}
	session, _ := s.sessionVia(link.Addr)
	c := newClaim()
	c.Fixed, c.Life = true, time.Minute
	s.holds(session, c)
	check := func() error {
		batch := []driver.Renewal{{Claim: c, Left: time.Second}}
		session.Renew(t.Context(), batch)
		return batch[0].Err
	}
	link.Blackhole()
	ok(t, check())
	link.Heal()
	ok(t, operator(t, z.Addr).Delete(root+"/"+c.Name+"/"+s.nodes(c.Name)[0], anyVersion))
	testenv.Eventually(t, patience, "the loss", func() bool { return errors.Is(check(), driver.ErrLost) })
}

func TestCallWaitsWhileTheServersAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, narrow := newSession(&Store{}, &counter{}), make(semaphore, 1)
		var callers sync.WaitGroup
		for range 100 {
			callers.Go(func() {
				if _, err := call(t.Context(), s, narrow, func() (struct{}, error) {
					time.Sleep(callWait / 2)
					s.heard.record()
					return struct{}{}, nil
				}); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()

		start, thaw := time.Now(), make(chan struct{})
		defer close(thaw)
		for _, want := range []error{errSilent, driver.ErrNotSent} {
			_, err := call(t.Context(), s, narrow, func() (struct{}, error) { return <-thaw, nil })
			is(t, err, driver.ErrUnavailable)
			is(t, err, want)
		}
		if took := time.Since(start); took != 2*callWait {
			t.Errorf("two calls to a silent server took %v", took)
		}
	})
}

func goroutinesInStore() int {
	stacks := make([]byte, 64<<20)
	return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), "created by github.com/batonlock/baton/store/zkstore.call")
}

func TestOutagePilesNothingUp(t *testing.T) {
	t.Parallel()
	const callers, tries = 200, 40
	z, root := testenv.StartZooKeeper(t), newRoot()
	session := newSession(storeAt(t, root, []string{z.Addr}), &counter{})
	defer session.Close()
	_, err := session.Inspect(t.Context(), "job")
	ok(t, err)
	z.Freeze()
	var crowd sync.WaitGroup
	for range callers {
		crowd.Go(func() {
			for range tries {
				ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
				if _, err := session.Acquire(ctx, newClaim(), false); err == nil {
					t.Error("a frozen server answered")
				}
				cancel()
			}
		})
	}
	crowd.Wait()
	session.mu.Lock()
	claims := len(session.claims)
	session.mu.Unlock()
	if goroutines := goroutinesInStore(); goroutines == 0 || goroutines > 2*maxOperations || claims > 2*maxOperations {
		t.Errorf("%d tries left %d goroutines and %d claims", callers*tries, goroutines, claims)
	}

	// Nobody releases the tries that were sent, so the session must.
	z.Thaw()
	testenv.Eventually(t, 2*patience, "the claims to go", func() bool {
		session.mu.Lock()
		defer session.mu.Unlock()
		return len(session.claims) == 0
	})
	if left := z.Metric("ephemerals_count"); left != 0 {
		t.Errorf("%d nodes are left", left)
	}
}
