//go:build unix

package main

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

func TestExitStatusIsTheCommands(t *testing.T) {
	onEachStore(t, func(s *site) {
		for script, want := range map[string]int{
			"exit 0": 0, "exit 1": 1, "exit 7": 7, "exit 255": 255,
			"kill -INT $$": 130, "kill -KILL $$": 137, "kill -TERM 0": 143,
		} {
			s.run("-n", "x", "-c", script).exits(want).prints("")
		}
	})
}

func TestCommandThatCannotStart(t *testing.T) {
	s := newSite(t)
	s.write("plain", "#!/bin/sh\n", 0o600)
	for command, want := range map[string]int{"no-such-command": 127, "./missing": 127, "./plain": 126, "/": 126} {
		s.run("-n", "x", "--", command).exits(want).says(command)
	}
}

func TestCommandGetsItsArgumentsInputAndDescriptors(t *testing.T) {
	s := newSite(t)
	s.run("x", "--", "printf", "[%s]", "a b", `"'`, "-n", "--", "", "$HOME", "\xff").exits(0).prints("[a b][\"'][-n][--][][$HOME][\xff]")
	s.run("--", "-x", "--", "printenv", "BATON_NAME").exits(0).prints("-x\n")
	s.command("sh", "-c", "echo in | baton run x -- cat").start().exits(0).prints("in\n")
	s.command("sh", "-c", "baton run x -c 'echo a >&3; echo b >&4' 3>&1 4>&1").start().exits(0).prints("a\nb\n")
	direct := s.command("ls", "/dev/fd/").start().exits(0)
	s.run("x", "--", "ls", "/dev/fd/").exits(0).prints(direct.stdout.String())
}

func TestNestedRunSeesItsOwnLock(t *testing.T) {
	newSite(t).run("x", "--", "baton", "run", "订单:1", "--", "printenv", "BATON_NAME").exits(0).prints("订单:1\n")
}

func TestJobsTakeTurnsWithRisingFences(t *testing.T) {
	onEachStore(t, func(s *site) {
		var jobs []*process
		for range 6 {
			jobs = append(jobs, s.run("x", "-c", "mkdir inside && echo $BATON_FENCE >>fences && sleep 0.05 && rmdir inside"))
		}
		for _, job := range jobs {
			job.exits(0).prints("")
		}
		fences := strings.Fields(s.read("fences"))
		var last int64
		for _, text := range fences {
			fence, _ := strconv.ParseInt(text, 10, 64)
			if fence <= last {
				s.Errorf("fences do not rise: %v", fences)
			}
			last = fence
		}
		if len(fences) != len(jobs) {
			s.Errorf("fences %v, want %d", fences, len(jobs))
		}
	})
}

func TestBusy(t *testing.T) {
	onEachStore(t, func(s *site) {
		release := s.hold("--label", "backup\x1b[2J\n")
		for flags, want := range map[string]int{
			"-n": 1, "--nb": 1, "--nonblock -s": 1, "-w 0": 1, "-n -w 1h": 1, "--timeout 0.1": 1,
			"-n -E 0 --verbose": 0, "--wait 100ms --conflict-exit-code 255": 255,
		} {
			s.run(append(strings.Fields(flags), "x", "-c", "echo ran >ran")...).exits(want).says("backup")
		}
		began := time.Now()
		s.run("-w", "0.5", "x", "--", "true").exits(1)
		if waited := time.Since(began); waited < 500*time.Millisecond {
			s.Errorf("-w 0.5 waited %v", waited)
		}
		release()
		if s.read("ran") != "" {
			s.Error("a command ran without the lock")
		}
	})
}

func TestModes(t *testing.T) {
	onEachStore(t, func(s *site) {
		release := s.hold("-s")
		s.run("-n", "-x", "-s", "x", "--", "true").exits(0)
		s.run("-n", "-s", "-x", "x", "--", "true").exits(1)
		s.run("-n", "-s", "-e", "x", "--", "true").exits(1)
		release()

		first, second := s.hold("--limit", "2"), s.hold("--limit", "2")
		s.run("-n", "--limit", "2", "x", "--", "true").exits(1)
		s.run("-n", "--limit", "3", "x", "--", "true").exits(1)
		first()
		s.run("-n", "--limit", "2", "x", "--", "true").exits(0)
		second()
	})
}

func TestHoldAtLeastOutlivesBaton(t *testing.T) {
	onEachStore(t, func(s *site) {
		for range 3 {
			s.run("-n", "-E", "0", "--hold-at-least", "1h", "x", "-c", "echo ran >>runs").exits(0)
		}
		if got := s.read("runs"); got != "ran\n" {
			s.Errorf("runs: %q, want one", got)
		}
	})
}

func TestUsageErrors(t *testing.T) {
	s := newSite(t)
	for args, want := range map[string]string{
		"":                          "NAME",
		"x":                         "COMMAND",
		"x --":                      "COMMAND",
		"-n 9":                      "acquire",
		"-u x":                      "release",
		"-- true":                   "NAME",
		"x --bogus true":            "--bogus",
		"x -c true -- true":         "-c",
		"--bogus\x1b x -- true":     "--bogus",
		"-E 600 x -- true":          "600",
		"-E -1 x -- true":           "-1",
		"-w abc x -- true":          "abc",
		"-w -1 x -- true":           "-1",
		"-w NaN x -- true":          "NaN",
		"--limit 0 x -- true":       "--limit",
		"--limit 2 -s x -- true":    "--limit",
		"--lease 0 x -- true":       "ease",
		"--grace 1h x -- true":      "race",
		"--store bogus:// x -- ls":  "bogus",
		"--store= x -- true":        "--store local",
		"\xff -- true":              "UTF-8",
		"--hold-at-most 0 x -- env": "--hold-at-most",

		"--hold-at-most 1 --hold-at-least 2 x -- env": "--hold-at-least",
	} {
		s.run(strings.Fields(args)...).exits(64).says(want)
	}
	s.run("-store=redis://:"+password+"@127.0.0.1:1", "x", "--", "true").exits(64).says("two dashes")
	s.command("baton", "rum").start().exits(64).says("rum")
	s.url = ""
	s.run("x", "--", "true").exits(64).says("--store local", "redis://", "BATON_STORE")
}

func TestOutageIsNeverASkip(t *testing.T) {
	s := newSite(t)
	s.url = redisURL("user:" + password + "@127.0.0.1:" + strconv.Itoa(testenv.ReservePort(t)))
	for _, p := range []*process{s.run("-E0", "-n", "x", "--", "true"), s.run("-E0", "-w1", "x", "--", "true")} {
		p.exits(69).says("unavailable")
	}
}
