//go:build unix

package main

import (
	"strings"
	"testing"
)

// nestedRun runs on every store.
func nestedRun(s *site) {
	s.run("x", "--", "baton", "run", "x", "--", "true").exits(64).says("deadlock", `"x"`)
	s.isFree()
}

func TestLockInsideItsOwnHold(t *testing.T) {
	s := newSite(t)
	other := "file://" + t.TempDir()
	for line, want := range map[string]int{
		"baton run x -- sh -c 'timeout 20 baton run x -- true'":                           64,
		"baton run x -- baton run y -- baton run -w 20 -E 0 x -- true":                    64,
		"baton run x -- baton acquire --ttl 1s x":                                         64,
		"baton run x -- baton run --store $BATON_STORE/. x -- true":                       64,
		"baton run x -- baton run -s x -- true":                                           64,
		"baton run -s x -- baton run x -- true":                                           64,
		"baton run --limit 1 x -- baton run --limit 1 x -- true":                          64,
		"baton run --limit 2 x -- baton run --limit 2 x -- baton run --limit 2 x -- true": 64,
		"baton run x -- baton run -n -E 9 x -- true":                                      9,

		"baton run x -- baton run y -- true":                       0,
		"baton run x -- baton run --store " + other + " x -- true": 0,
		"baton run -s x -- baton run -s x -- true":                 0,
		"baton run --limit 2 x -- baton run --limit 2 x -- true":   0,
	} {
		if p := s.command("sh", "-c", line).start().exits(want); want != 0 {
			p.says("deadlock")
		}
	}
}

func TestSameNameOnAnotherStoreIsWaitedFor(t *testing.T) {
	s := newSite(t)
	defer s.hold()()
	s.run("--store", "file://"+t.TempDir(), "x", "--", "baton", "run", "-w", "0.3", "x", "--", "true").exits(1).says("busy")
}

// The environment outlives its hold, as it does in a job for at(1).
func TestHoldThatHasEndedIsWaitedFor(t *testing.T) {
	s := newSite(t)
	env := s.run("--hold-at-least", "1h", "x", "--", "env").exits(0).stdout.String()
	p := s.command("baton", "run", "-w", "0.3", "x", "--", "true")
	for line := range strings.Lines(env) {
		if strings.HasPrefix(line, "BATON_") {
			p.Env = append(p.Env, strings.TrimSpace(line))
		}
	}
	p.start().exits(1).says("busy")
}

func TestReaderInsideAReaderBehindAWriter(t *testing.T) {
	s := newSite(t)
	outer := s.run("-s", "x", "-c", "echo $$ >child; until [ -e go ]; do sleep 0.02; done; baton run -s x -- true")
	s.pid("child")
	writer := s.run("x", "--", "true")
	s.eventually("the writer queues", func() bool { return len(s.status("x").Waiters) == 1 })
	s.write("go", "", 0o600)
	outer.exits(64).says("deadlock")
	writer.exits(0)
}
