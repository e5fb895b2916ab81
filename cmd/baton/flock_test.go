//go:build unix

package main

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// Each line does the same under flock(1), where that is installed, as under baton run.
func TestLinesWrittenForFlock(t *testing.T) {
	s := newSite(t)
	s.write("job", "#!/bin/sh\nprintf '[%s]' \"$@\"\n", 0o700)
	s.write("headless", "printf '(%s)' \"$@\"\n", 0o700)
	programs := []string{"baton run"}
	if _, err := exec.LookPath("flock"); err == nil {
		programs = append(programs, "flock")
	}
	for line, want := range map[string]string{
		"-n $PWD/x.lock ./job --apply -n -w 1 --help": "[--apply][-n][-w][1][--help]",
		"-xn x.lock ./job -c -- y":                    "[-c][--][y]",
		"-w10 -E 0 x.lock ./headless 'a b' -x":        "(a b)(-x)",
		"--nonblock -o x.lock -c './job 1 | cat'":     "[1]",
		"-F -s --timeout=0.5 x.lock ./job 2":          "[2]",
		"--non --excl --time 1e-1 x.lock ./job 4":     "[4]",
		"--sh -w +5 --conflict 3 x.lock ./job 5":      "[5]",
		"-n -- x.lock ./job 3":                        "[3]",
	} {
		for _, program := range programs {
			s.command("sh", "-c", program+" "+line).start().exits(0).prints(want)
		}
	}
	for _, program := range programs {
		s.command("sh", "-c", program+" x.lock "+program+" -n -E 010 x.lock true").start().exits(10)
		s.command("sh", "-c", program+" x.lock "+program+" -n -E 0 x.lock echo ran").start().exits(0).prints("")
		s.command("sh", "-c", "set -- "+program+`; first=$(command -v $1); shift; unset PATH; $first "$@" x.lock ls -d /`).start().exits(0).prints("/\n")
	}
	s.run("x", "-n", "./job", "-s").exits(0).prints("[-s]")
	s.run("-V").exits(0).shows("^baton version")
	s.run("x", "--help").exits(0).shows("Usage:")
}

func TestSkipIsSilentUnlessVerbose(t *testing.T) {
	s := newSite(t)
	release := s.hold()
	s.run("-n", "-E", "0", "x", "echo", "ran").exits(0).prints("")
	s.run("-n", "-E", "0", "--verbose", "x", "echo", "ran").exits(0).says("busy")
	s.console("baton", "run", "-w", "0.5", "-E", "0", "x", "true").exits(0).prints("")
	release()
	said := s.run("--verbose", "--once-per", "0", "x", "false").exits(1).stderr.String()
	if !strings.Contains(said, `got "x" after`) || !strings.Contains(said, "exit status 1") {
		t.Errorf("--verbose said %q", said)
	}
	s.run("--verbose", "--once-per", "0", "x", "false").exits(0).says("skipped")
}

func TestEndingABackgroundProcessIsReported(t *testing.T) {
	newSite(t).run("x", "-c", "sleep 60 &").exits(0).says("left running")
}

func TestSignalThatIsPassedOnIsReported(t *testing.T) {
	s := newSite(t)
	p := s.run("x", "-c", sleeper)
	s.pid("child")
	p.signal(syscall.SIGTERM)
	p.exits(143).says("SIGTERM")
}
