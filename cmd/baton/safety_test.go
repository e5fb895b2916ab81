//go:build unix

package main

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

func TestSignalsReachTheGroupAndReleaseFollows(t *testing.T) {
	t.Parallel()
	for name, sig := range map[string]syscall.Signal{
		"TERM": syscall.SIGTERM, "INT": syscall.SIGINT, "HUP": syscall.SIGHUP, "QUIT": syscall.SIGQUIT, "USR1": syscall.SIGUSR1,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.write("inner", fmt.Sprintf(`trap 'sleep 0.2; echo grandchild >>got; exit' %s
				echo $$ >grandchild; for i in $(seq 600); do sleep 0.1; done`, name), 0o600)
			p := s.run("x", "-c", fmt.Sprintf(`ulimit -c 0; trap 'echo child >>got; exit 9' %s; echo $$ >child; sh inner`, name))
			pids := s.stubbornPIDs()
			p.signal(sig)
			s.takeOver(pids...)
			p.exits(9)
			if got := s.read("got"); got != "grandchild\nchild\n" {
				t.Errorf("handled by %q", got)
			}
			if said := p.stderr.String(); !strings.Contains(said, "baton: passed SIG"+name+" on") {
				t.Errorf("baton did not say that it passed the signal on: %q", said)
			}
		})
	}
}

func TestIgnoredSignalsStayIgnored(t *testing.T) {
	s := newSite(t)
	p := s.command("sh", "-c", `trap '' HUP INT; exec baton run x -c 'kill -HUP $$; kill -INT $$; echo $$ >child; exec sleep 60'`).start()
	s.pid("child")
	p.signal(syscall.SIGHUP)
	p.signal(syscall.SIGINT)
	p.signal(syscall.SIGTERM)
	p.exits(143)
}

func TestSignalWhileWaitingLeavesNothingQueued(t *testing.T) {
	onEachStore(t, func(s *site) {
		defer s.hold()()
		locks := s.client()
		for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
			p := s.run("x", "--", "true")
			s.eventually("it queues", func() bool { return len(s.inspect(locks).Waiters) == 1 })
			p.signal(sig)
			p.exits(128 + int(sig)).says("stopped waiting")
			if waiters := s.inspect(locks).Waiters; len(waiters) != 0 {
				s.Fatalf("after %v: still queued: %v", sig, waiters)
			}
		}
	})
}

func TestJobOutlivesItsLeaseWhileRenewed(t *testing.T) {
	testenv.Slow(t, "it waits for real leases")
	onEachStore(t, func(s *site) {
		s.run("--lease", "3s", "x", "--", "sleep", "4").exits(0).prints("")
	})
}

func TestKillOfBatonEndsTheWholeJob(t *testing.T) {
	t.Parallel()
	for name, sign := range map[string]int{"process": 1, "group": -1} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			p, pids := s.runStubborn("--lease", "1h")
			s.kill(sign*p.Process.Pid, syscall.SIGKILL)
			s.reaches("", pids...)
			p.exits(-1).says("killed the command")
		})
	}
}

func TestKillOfBatonAsTheJobStarts(t *testing.T) {
	s := newSite(t)
	s.command("sh", "-c", `exec baton run --lease 1h x -c "sleep 60 & echo \$! >grandchild; kill -KILL $$; wait"`).start().exits(-1)
	s.reaches("", s.pid("grandchild"))
}

func TestKillOfTheWatchdogEndsTheWholeJob(t *testing.T) {
	s := newSite(t)
	p := s.run("x", "-c", "echo $PPID >watchdog; sleep 0.5;"+stubborn)
	pids := s.stubbornPIDs()
	s.kill(s.pid("watchdog"), syscall.SIGKILL)
	p.exits(71).says("watchdog")
	s.reaches("", pids...)
}

// A service manager sends TERM to every process of a unit.
func TestWatchdogOutlivesTheSignalsThatEndAJob(t *testing.T) {
	p := newSite(t).run("x", "-c", "for s in HUP INT QUIT TERM; do kill -$s $PPID; done; sleep 0.2; exit 7")
	p.exits(7)
}

func (s *site) runStubborn(flags ...string) (*process, []int) {
	s.Helper()
	return s.run(append(flags, "x", "-c", stubborn)...), s.stubbornPIDs()
}

func (s *site) gotTERM() {
	s.Helper()
	if got := s.read("got"); got != "TERM\n" {
		s.Errorf("the job got %q, want one TERM", got)
	}
}

func TestStoppedBatonCannotLetTheJobOverrun(t *testing.T) {
	testenv.Slow(t, "it waits for real leases")
	onEachStore(t, func(s *site) {
		p, pids := s.runStubborn("--lease", "3s")
		p.signal(syscall.SIGSTOP)
		s.takeOver(pids...)
		s.gotTERM()
		p.signal(syscall.SIGCONT)
		p.exits(75).says("lost")
	})
}

func TestCutOffJobEndsBeforeARivalStarts(t *testing.T) {
	s := newSite(t)
	server := testenv.StartRedis(t)
	proxy := testenv.StartProxy(t, server.Addr)
	s.url = redisURL(server.Addr)
	p, pids := s.runStubborn("--store", redisURL(proxy.Addr), "--lease", "3s")
	proxy.Blackhole()
	s.takeOver(pids...)
	s.gotTERM()
	p.exits(75).says("lost")
}

func TestKilledBatonsJobEndsBeforeARivalStarts(t *testing.T) {
	testenv.Slow(t, "it waits for real leases")
	onEachStore(t, func(s *site) {
		p, pids := s.runStubborn("--lease", "3s")
		p.signal(syscall.SIGKILL)
		s.takeOver(pids...)
	})
}

func TestRevokedJobGetsItsGrace(t *testing.T) {
	testenv.Slow(t, "it waits for real leases")
	onEachStore(t, func(s *site) {
		p, pids := s.runStubborn("--lease", "3s")
		if _, err := s.client().ForceUnlock(s.Context(), "x"); err != nil {
			s.Fatal(err)
		}
		s.takeOver(pids...)
		s.gotTERM()
		p.exits(75).says("revoked")
	})
}

func TestOutageDuringTheWaitIsNeverASkip(t *testing.T) {
	s := newSite(t)
	server := testenv.StartRedis(t)
	proxy := testenv.StartProxy(t, server.Addr)
	s.url = redisURL(server.Addr)
	defer s.hold()()
	locks := s.client()
	p := s.run("--store", redisURL(proxy.Addr), "-E", "0", "-w", "5", "x", "--", "true")
	s.eventually("it queues", func() bool { return len(s.inspect(locks).Waiters) == 1 })
	proxy.Blackhole()
	p.exits(69).says("unavailable")
}

func TestWaitIsBoundedOnAFrozenRedis(t *testing.T) {
	s := newSite(t)
	server := testenv.StartRedis(t)
	s.url = redisURL(server.Addr)
	server.Freeze()
	for _, command := range []string{"run -E 0 -w 0.1 x -- true", "acquire -E 0 -w 0.1 --ttl 1h x"} {
		began := time.Now()
		s.baton(strings.Fields(command)...).exits(69).says("unavailable")
		// The store's own timeouts would take 6 s.
		if took := time.Since(began); took > 5*time.Second {
			t.Errorf("%s took %v", command, took)
		}
	}
}

func TestDeletedKeyEndsTheJob(t *testing.T) {
	s := newSite(t)
	server := testenv.StartRedis(t)
	s.url = redisURL(server.Addr)
	p, pids := s.runStubborn("--lease", "3s", "--hold-at-most", "1h")
	if err := server.Client().FlushAll(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	p.exits(75).says("lost")
	s.reaches("", pids...)
}

func TestFailedReleaseKeepsTheCommandsStatus(t *testing.T) {
	s := newSite(t)
	server := testenv.StartRedis(t)
	s.url = redisURL(server.Addr)
	p := s.run("--lease", "1h", "x", "-c", "echo $$ >child; exec sleep 60")
	child := s.pid("child")
	server.Kill()
	s.kill(child, syscall.SIGTERM)
	p.exits(143).says("left to expire")
}

func TestHoldAtMost(t *testing.T) {
	testenv.Slow(t, "it waits for real leases")
	onEachStore(t, func(s *site) {
		began := time.Now()
		s.run("--hold-at-most", "1", "x", "--", "sleep", "60").exits(75).says("--hold-at-most")
		if ran := time.Since(began); ran < 900*time.Millisecond {
			s.Errorf("ended after %v", ran)
		}
		p := s.run("-n", "--hold-at-most", "2", "--grace", "1", "x", "-c", stubborn)
		s.takeOver(s.stubbornPIDs()...)
		s.gotTERM()
		p.exits(75).says("--hold-at-most")
	})
}

func TestLeftoversEndBeforeTheRelease(t *testing.T) {
	s := newSite(t)
	p := s.run("--grace", "0.5", "x", "-c", `trap '' TERM; sleep 60 & echo $! >grandchild; exit 3`)
	s.takeOver(s.pid("grandchild"))
	p.exits(3).says("left running")
}
