//go:build unix

package main

import (
	"os/exec"
	"strings"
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
		"-n -- x.lock ./job 3":                        "[3]",
	} {
		for _, program := range programs {
			s.command("sh", "-c", program+" "+line).start().exits(0).prints(want)
		}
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

func TestTopShowsTheWorstFirstAndLsSorts(t *testing.T) {
	s := newSite(t)
	for _, name := range []string{"c", "a", "d", "b"} {
		s.baton("acquire", "--ttl", "1m", name).exits(0)
	}
	for i := range 2 {
		s.run("d", "true")
		s.eventually("the waiter is in the queue", func() bool { return len(s.status("d").Waiters) > i })
	}
	s.baton("ls").exits(0).shows(`^NAME.*\na .*\nb .*\nc .*\nd +held.*\nd +waiting:1.*\nd +waiting:2.*\n$`)
	s.baton("top").exits(0).shows(`^NAME.*\nd +held +1 .* 2 +\S+s\nc .* 0 +-\na .*\nb .*\n$`)
}
