//go:build unix

package main

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

func (s *site) isFree() {
	s.Helper()
	if lock := s.status("x"); len(lock.Holders) > 0 {
		s.Fatalf("the lock is still held: %+v", lock)
	}
}

// jobThatNeverStarts runs on every store.
func jobThatNeverStarts(s *site) {
	s.write("plain", "#!/bin/sh\n", 0o600)
	s.write("orphaned", "#!/no/such/interpreter\n", 0o700)
	for command, want := range map[string]int{"./typo": 127, "./plain": 126, "./orphaned": 127} {
		s.run("--hold-at-least", "1h", "x", "--", command).exits(want).says(command)
		s.isFree()
	}
	if strings.Contains(s.url, "quorum") {
		return // it has no shared locks
	}
	// Another holder's minimum hold stays.
	s.run("-s", "--hold-at-least", "1h", "x", "--", "true").exits(0)
	s.run("-s", "--hold-at-least", "2h", "x", "--", "./typo").exits(127)
	s.run("-n", "x", "--", "true").exits(1)
}

// The signal and the grant both reach baton while it is stopped.
func TestSignalBeforeTheStartKeepsNothing(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"run --hold-at-least 1h x -- touch ran", "acquire --ttl 1h --hold-at-least 1h x"} {
		t.Run(command, func(t *testing.T) {
			s := newSite(t)
			release := s.hold()
			p := s.baton(strings.Fields(command)...)
			s.eventually("it queues", func() bool { return len(s.status("x").Waiters) == 1 })
			p.signal(syscall.SIGSTOP)
			s.reaches("T", p.Process.Pid)
			release()
			p.signal(syscall.SIGTERM)
			p.signal(syscall.SIGCONT)
			<-p.done
			// The grant may win the race, and then the lock was used.
			if strings.Contains(p.stderr.String(), "stopped waiting") {
				s.isFree()
			} else if len(s.status("x").Holders) == 0 {
				t.Errorf("%v, with no lock; stderr: %s", p.ProcessState, &p.stderr)
			}
		})
	}
}

func TestLostOutputIsAnError(t *testing.T) {
	s := newSite(t)
	const acquire = "baton acquire --ttl 1h --hold-at-least 1h x "
	unwritable := []string{"1</dev/null"}
	if _, err := os.Stat("/dev/full"); err == nil {
		unwritable = append(unwritable, ">/dev/full")
	}
	shell := func(line string) *process { return s.command("sh", "-c", line).start() }
	for _, redirect := range append(unwritable, ">&-", "<&- >&-") {
		for _, command := range []string{acquire, "baton status x ", "baton ls --json '' ", "baton ls --watch "} {
			if !strings.Contains(command, "json") || strings.Contains(redirect, "&") { // an empty list has nothing to write
				shell(command + redirect).exits(71).says("out")
			}
			s.isFree()
		}
	}
	for _, redirect := range unwritable {
		shell("baton doctor " + redirect).exits(71).says("out")
		shell(acquire + "&& baton release --force x " + redirect).exits(71).says("out")
		s.isFree()
	}

	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	_ = reader.Close()
	p := s.command(strings.Fields(acquire)...)
	p.Stdout = writer
	p.start().exits(71).says("broken pipe")
	s.isFree()

	// Output that is thrown away on purpose is not lost.
	shell("baton status x 1<>/dev/null 2>&1").exits(0)
	shell(acquire + ">/dev/null").exits(0)
	s.run("-n", "x", "--", "true").exits(1)
}

func TestStatusSurvivesABrokenStandardError(t *testing.T) {
	s := newSite(t)
	defer s.hold()()
	for command, want := range map[string]int{
		"run -n -E 9 x -- true": 9, "run y -- ./typo": 127, "run --hold-at-most 0.3 y -- sleep 60": 75, "release": 64,
	} {
		reader, writer, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		_ = reader.Close()
		p := s.command(strings.Fields("baton " + command)...)
		p.Stderr = writer
		p.start().exits(want)
		_ = writer.Close()
	}
}
