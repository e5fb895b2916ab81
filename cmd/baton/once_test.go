//go:build unix

package main

import (
	"syscall"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

func TestFailedRunCountsUnlessRetried(t *testing.T) {
	onEachStore(t, func(s *site) {
		s.run("--once-per", "0", "x", "--", "./no-such-job").exits(127)
		s.run("--once-per", "0", "x", "-c", "exit 3").exits(3)
		s.baton("status", "x").exits(0).shows(`last run: failed on .* to .*: exit status 3`)
		if last := s.status("x").LastRun; last == nil || last.ExitCode != 3 {
			s.Errorf("the last run is %+v", last)
		}
		s.run("--once-per", "0", "x", "-c", "echo again").exits(0).prints("")
		s.run("--once-per", "0", "--retry-failed", "x", "-c", "echo again").exits(0).prints("again\n")
		s.run("--once-per", "0", "--retry-failed", "x", "-c", "echo again").exits(0).prints("")
	})
}

func TestRunOfAnEarlierPeriodIsReported(t *testing.T) {
	testenv.Slow(t, "it waits for real leases")
	onEachStore(t, func(s *site) {
		first := s.command("baton", "run", "--once-per", "100ms", "--lease", "3s", "x", "-c", "echo held; sleep 60").start()
		s.eventually("the lock is held", func() bool { return first.stdout.String() == "held\n" })
		time.Sleep(200 * time.Millisecond)
		s.run("--once-per", "100ms", "x", "--", "true").exits(1).says("earlier period")
		first.signal(syscall.SIGKILL)
		s.eventually("the run shows as interrupted", func() bool { return s.status("x").LastRun.Outcome == "interrupted" })
	})
}

func TestMinimumHoldDoesNotShowAsALiveHolder(t *testing.T) {
	s := newSite(t)
	s.run("--hold-at-least", "1d", "x", "--", "true").exits(0)
	s.baton("status", "x").exits(0).shows(`released .* (23h59m|24h)`)
}

func TestCallerThatWaitsLearnsHowTheRunEnded(t *testing.T) {
	s := newSite(t)
	first := s.run("--once-per", "0", "x", "-c", "echo held; until [ -e go ]; do sleep 0.02; done; exit 4")
	s.eventually("the lock is held", func() bool { return first.stdout.String() == "held\n" })
	s.run("--once-per", "0", "x", "true").exits(0).prints("")
	s.run("--once-per", "0", "-w", "0.1", "x", "true").exits(1).says("running")
	waiter := s.run("--once-per", "0", "-w", "30", "x", "true")
	s.write("go", "", 0o600)
	waiter.exits(4).says("failed")
}

func TestLatchUnderItsOwnLockIsRefused(t *testing.T) {
	s := newSite(t)
	s.run("x", "baton", "arrive", "x", "a").exits(64).says("name of its own")
	s.run("x", "baton", "await", "--count", "1", "x").exits(64).says("name of its own")
}

func TestOutageAfterARunKeepsTheCommandsStatus(t *testing.T) {
	s := newSite(t)
	server := testenv.StartRedis(t)
	s.url = redisURL(server.Addr)
	p := s.run("--once-per", "0", "--lease", "12s", "x", "-c", "echo $$ >child; until [ -e go ]; do sleep 0.02; done")
	s.pid("child")
	server.Kill()
	s.write("go", "", 0o600)
	p.exits(0).says("the work has ended", "interrupted")
}
