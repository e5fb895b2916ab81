package redisstore_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

func TestReplyLost(t *testing.T) {
	t.Parallel()
	runMishap(t, mishap{inject: (*testenv.Proxy).DropReply})
}

func TestRequestDuplicated(t *testing.T) {
	t.Parallel()
	runMishap(t, mishap{inject: (*testenv.Proxy).DuplicateRequest, unseen: true})
}

func TestRequestDelayedPastTheRelease(t *testing.T) {
	t.Parallel()
	runMishap(t, mishap{inject: (*testenv.Proxy).HoldRequest, delayed: true})
}

// A mishap is what becomes of one request.
type mishap struct {
	inject   func(*testenv.Proxy, testenv.Match) *testenv.Fault
	delayed  bool
	unseen   bool // the client cannot know that the request ran twice
	unqueued bool // the layout shows no waiters
}

// A mishapScene is one operation, in one mode, on a name of its own.
type mishapScene struct {
	mishap
	name           string
	mode           baton.Option
	proxy          *testenv.Proxy
	victim, direct *baton.Client
	fault          *testenv.Fault
}

func runMishap(t *testing.T, m mishap) {
	server := readyServer(t)
	direct := connect(t, server.URL())
	runEach(t, map[string]func(*mishapScene, *testing.T){
		"acquire": (*mishapScene).acquire, "queue": (*mishapScene).queue,
		"renew": (*mishapScene).renew, "extend": (*mishapScene).extend,
		"release": (*mishapScene).release, "token": (*mishapScene).token, "revoke": (*mishapScene).revoke,
	}, func(t *testing.T, play func(*mishapScene, *testing.T)) {
		runEach(t, modes, func(t *testing.T, mode baton.Option) {
			proxy := testenv.StartProxy(t, server.Addr)
			s := &mishapScene{mishap: m, name: t.Name(), mode: mode, proxy: proxy, victim: connect(t, proxy.URL()), direct: direct}
			play(s, t)
			wantFree(t, direct, s.name)
		})
	})
}

// withVerb matches a script call that has the verb, and all the parts.
func withVerb(verb string, parts ...string) testenv.Match {
	return testenv.Containing(append(parts, "evalsha", "\r\n"+verb+" ")...)
}

// arm aims the fault at the next script call that has the verb.
func (s *mishapScene) arm(verb string, parts ...string) {
	s.fault = s.inject(s.proxy, withVerb(verb, parts...))
}

// arrive lets a delayed request reach the server.
func (s *mishapScene) arrive() {
	if s.fault.Wait(); s.delayed {
		s.fault.Deliver()
	}
}

func (s *mishapScene) awaitWaiter(t *testing.T) {
	if !s.unqueued {
		awaitWaiters(t, s.direct, s.name, 1)
	}
}

// finish passes the lock through a rival, so that a late request finds it free.
func (s *mishapScene) finish(t *testing.T, h *baton.Hold) {
	wantHolder(t, s.direct, s.name, h)
	rival := contend(t, s.direct, s.name, nil, h)
	s.awaitWaiter(t)
	must(t, h.Unlock(t.Context()))
	must(t, rival.await(t).Unlock(t.Context()))
	s.arrive()
}

// depose runs end while a rival waits, so that a late request finds a successor.
func (s *mishapScene) depose(t *testing.T, h *baton.Hold, end func()) {
	rival := contend(t, s.direct, s.name, nil, h)
	s.awaitWaiter(t)
	end()
	next := rival.await(t)
	s.arrive()
	if wantHolder(t, s.direct, s.name, next).Revoked {
		t.Error("the successor was revoked")
	}
	must(t, next.Unlock(t.Context()))
}

func (s *mishapScene) acquire(t *testing.T) {
	s.arm("acquire")
	h, err := s.victim.TryLock(t.Context(), s.name, s.mode)
	must(t, err)
	s.finish(t, h)
}

func (s *mishapScene) queue(t *testing.T) {
	first := mustLock(t, s.direct, s.name)
	s.arm("acquire", ",queue")
	waiter := contend(t, s.victim, s.name, s.mode, first)
	s.fault.Wait()
	s.awaitWaiter(t)
	must(t, first.Unlock(t.Context()))
	s.finish(t, waiter.await(t))
}

func (s *mishapScene) renew(t *testing.T) {
	s.arm("renew")
	h := mustLock(t, s.victim, s.name, s.mode)
	granted := h.Deadline()
	s.fault.Wait()
	if leased := time.Until(granted) < driver.DefaultLease; leased {
		testenv.Eventually(t, patience, "a renewal", func() bool { return h.Deadline().After(granted) })
	}
	s.finish(t, h)
}

func (s *mishapScene) extend(t *testing.T) {
	h := mustLock(t, s.victim, s.name, s.mode)
	s.arm("renew", "\t77000\t")
	must(t, h.Extend(t.Context(), 77*time.Second))
	if left := wantHolder(t, s.direct, s.name, h).Left; left < time.Minute || left > 78*time.Second {
		t.Errorf("%v left, want 77s", left)
	}
	s.finish(t, h)
}

// released checks the result of an unlock. The second run of a release that
// something on the way has duplicated finds nothing, and says so.
func (s *mishapScene) released(t *testing.T, err, gone error) {
	if !s.unseen || !errors.Is(err, gone) {
		must(t, err)
	}
}

func (s *mishapScene) release(t *testing.T) {
	h := mustLock(t, s.victim, s.name, s.mode)
	s.arm("release")
	s.depose(t, h, func() { s.released(t, h.Unlock(t.Context()), baton.ErrLost) })
}

func (s *mishapScene) token(t *testing.T) {
	owner := connect(t, s.proxy.URL())
	h := mustLock(t, owner, s.name, s.mode)
	s.arm("release")
	s.depose(t, h, func() {
		must(t, owner.Close())
		s.released(t, s.victim.Unlock(t.Context(), s.name, h.Token()), baton.ErrNotHeld)
	})
}

func (s *mishapScene) revoke(t *testing.T) {
	owner := connect(t, s.proxy.URL())
	h := mustLock(t, owner, s.name, s.mode)
	s.arm("revoke")
	s.depose(t, h, func() {
		fixed := time.Until(h.Deadline()) > driver.DefaultLease
		if fixed {
			must(t, owner.Close()) // it ends at once, with no wait for its holder
		}
		revoked, err := s.victim.ForceUnlock(t.Context(), s.name)
		if err != nil || len(revoked) != 1 || revoked[0].Fence != h.Fence() {
			t.Fatalf("revoked %+v, %v; want fence %d", revoked, err, h.Fence())
		}
		if !fixed {
			wantLoss(t, h)
			wantErr(t, h.Unlock(t.Context()), baton.ErrLost)
		}
	})
}

func TestCutOffHolderIsToldBeforeItsRivalHolds(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	runEach(t, map[string]baton.Option{
		"exclusive": nil, "shared": baton.Shared(), "permit": baton.Permits(2, 3), "ttl": baton.TTL(10 * time.Second),
	}, func(t *testing.T, mode baton.Option) {
		proxy := testenv.StartProxy(t, server.Addr)
		h := mustLock(t, connect(t, proxy.URL()), t.Name(), mode)
		proxy.Blackhole()
		direct := connect(t, server.URL())
		next := contend(t, direct, t.Name(), nil, h).within(t, time.Now(), driver.DefaultLease)
		wantErr(t, context.Cause(h.Context()), baton.ErrLost)
		proxy.Heal()
		wantErr(t, h.Unlock(t.Context()), baton.ErrLost)
		wantHolder(t, direct, t.Name(), next)
	})
}

func TestHoldSurvivesAnOutageOfUnderHalfItsLease(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	runEach(t, map[string]func(*testenv.Proxy){
		"silent": (*testenv.Proxy).Blackhole, "refused": (*testenv.Proxy).Refuse,
	}, func(t *testing.T, cut func(*testenv.Proxy)) {
		runEach(t, modes, func(t *testing.T, mode baton.Option) {
			proxy, direct := testenv.StartProxy(t, server.Addr), connect(t, server.URL())
			h := mustLock(t, connect(t, proxy.URL()), t.Name(), mode)
			rival := contend(t, direct, t.Name(), nil, h)
			time.Sleep(4 * time.Second) // a renewal is nearly due
			cut(proxy)
			time.Sleep(7 * time.Second)
			proxy.Heal()
			time.Sleep(6 * time.Second) // past the lease that it had before
			wantHolder(t, direct, t.Name(), h)
			must(t, h.Unlock(t.Context()))
			rival.await(t)
		})
	})
}

func TestAcquireWhoseClientVanishesLeavesOnlyKeysThatExpire(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	runEach(t, modes, func(t *testing.T, mode baton.Option) {
		for range 2 { // a holder, then one that may queue
			proxy := testenv.StartProxy(t, server.Addr)
			fault := proxy.SwallowReply(testenv.Containing(t.Name()))
			contend(t, connect(t, proxy.URL()), t.Name(), mode)
			fault.Wait()
			proxy.Refuse()
		}
	})
	keys := lockKeys(t, server.Client(), "baton:")
	if len(keys) < len(modes) {
		t.Fatalf("only %q were written", keys)
	}
	for _, key := range keys {
		if server.Client().PTTL(t.Context(), key).Val() == -1 {
			t.Errorf("%q never expires", key)
		}
	}
}
