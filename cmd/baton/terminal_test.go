//go:build unix

package main

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/batonlock/baton/internal/testenv"
)

const (
	ctrlC = "\x03"
	ctrlD = "\x04"
	ctrlZ = "\x1a"

	prompt = "ready> "
	// reader is a job that answers lines from the terminal until it reads "end".
	reader = `echo $$ >child; echo started; while read line </dev/tty && [ "$line" != end ]; do echo "got $line"; done`
	// sleeper is a job that leaves the terminal alone.
	sleeper = `echo $$ >child; echo started; exec sleep 60`
)

// A console is a process on a pseudo-terminal, and its user.
type console struct {
	*process
	keyboard *os.File
	seen     int // how much of the screen has been matched
}

func (s *site) console(argv ...string) *console {
	s.Helper()
	s.write("reader", reader, 0o600)
	s.write("sleeper", sleeper, 0o600)
	master, slave, err := pty.Open()
	if err != nil {
		s.Fatal(err)
	}
	p := s.command(argv...)
	p.Env = append(p.Env, "PS1="+prompt, "TERM=dumb", "HISTFILE=", "LC_ALL=C")
	p.Stdin, p.Stdout, p.Stderr = slave, slave, slave
	p.SysProcAttr.Setctty = true
	p.start()
	_ = slave.Close()
	go func() { _, _ = io.Copy(&p.stdout, master) }()
	s.Cleanup(func() {
		_ = master.Close()
		if s.Failed() {
			s.Logf("the screen:\n%s", &p.stdout)
		}
	})
	return &console{process: p, keyboard: master}
}

// shell starts an interactive shell, and enters line.
func (s *site) shell(line string) *console {
	s.Helper()
	return s.console(testenv.Require(s, "bash"), "--norc", "--noediting", "-ib").shows(prompt).types(line + "\n")
}

func (c *console) types(keys string) *console {
	c.site.Helper()
	if _, err := c.keyboard.WriteString(keys); err != nil {
		c.site.Fatal(err)
	}
	return c
}

func (c *console) shows(text string) *console {
	c.site.Helper()
	c.site.eventually("the screen shows "+text, func() bool {
		at := strings.Index(c.stdout.String()[c.seen:], text)
		if at >= 0 {
			c.seen += at + len(text)
		}
		return at >= 0
	})
	return c
}

// returns waits for the prompt, and checks the last exit status.
func (c *console) returns(status string) {
	c.site.Helper()
	c.shows(prompt).types("echo status=$?.\n").shows("status=" + status + ".")
}

// settings are the places from which a user starts baton on a terminal.
var settings = map[string]func(command string) string{
	"alone":    func(command string) string { return command },
	"pipeline": func(command string) string { return "set -o pipefail; " + command + " | cat" },
	"script":   func(command string) string { return "bash -c '" + command + "; exit $?'" },
}

func inEachSetting(t *testing.T, test func(s *site, wrap func(string) string)) {
	t.Parallel()
	for name, wrap := range settings {
		t.Run(name, func(t *testing.T) { test(newSite(t), wrap) })
	}
}

func TestJobIsInTheForeground(t *testing.T) {
	s := newSite(t)
	s.console("baton", "run", "x", "-c", `[ $(ps -o tpgid= -p $$) = $$ ]`).exits(0)
}

func TestWithoutAShellCtrlZIsIgnoredAndCtrlCIsNot(t *testing.T) {
	c := newSite(t).console("baton", "run", "x", "--", "sh", "reader")
	c.shows("started").types(ctrlZ).shows("^Z").types("a\n").shows("got a").types(ctrlC).exits(130)
}

func TestReadSuspendAndResume(t *testing.T) {
	inEachSetting(t, func(s *site, wrap func(string) string) {
		c := s.shell(wrap("baton run x -- sh reader")).shows("started")
		for range 2 {
			c.types("a\n").shows("got a").types(ctrlZ).shows("Stopped").shows(prompt)
			s.reaches("T", s.pid("child"))
			c.types("fg\n").shows("baton run")
		}
		c.types("b\n").shows("got b").types(ctrlD).returns("0")
	})
}

func TestSuspendResumeAndInterrupt(t *testing.T) {
	inEachSetting(t, func(s *site, wrap func(string) string) {
		c := s.shell(wrap("baton run x -- sh sleeper")).shows("started").types(ctrlZ).shows("Stopped").shows(prompt)
		s.reaches("T", s.pid("child"))
		c.types("fg\n")
		s.reaches("S", s.pid("child"))
		c.types(ctrlC).returns("130")
		if strings.Contains(c.stdout.String(), "baton: ") {
			s.Error("baton remarked on a signal that the user typed")
		}
		s.run("-n", "x", "--", "true").exits(0)
	})
}

func TestCtrlCEndsTheCallersLoop(t *testing.T) {
	t.Parallel()
	const loop = "for i in 1 2; do baton run x -- sh sleeper; done"
	for name, line := range map[string]string{"prompt": loop, "bash": "bash -c '" + loop + "'", "sh": "sh -c '" + loop + "'"} {
		t.Run(name, func(t *testing.T) {
			newSite(t).shell(line).shows("started").types(ctrlC).returns("130")
		})
	}
}

func TestScriptGetsItsTerminalBack(t *testing.T) {
	s := newSite(t)
	s.write("headless", "echo\n", 0o700)
	s.shell("sh -c 'baton run x -- true; baton run x -- ./headless; sh reader'").
		shows("started").types("a\n").shows("got a").types(ctrlD).returns("0")
}

func TestScriptKeepsItsTerminalFromABackgroundJob(t *testing.T) {
	s := newSite(t)
	s.write("script", `baton run x -c 'echo $$ >job; exec sleep 60' &
		until [ -s job ]; do sleep 0.02; done; sh reader; kill $!; wait $!`, 0o600)
	s.shell("sh script").shows("started").types("a\n").shows("got a").types(ctrlD).returns("143")
}

func TestPagerKeepsTheTerminal(t *testing.T) {
	s := newSite(t)
	s.shell("baton run x -- sh sleeper | { read first; sh reader; }").
		shows("started").types("a\n").shows("got a").types(ctrlC).returns("130")
}

func TestPagerTakesTheTerminalBack(t *testing.T) {
	s := newSite(t)
	s.shell("baton run x -c 'read password; echo; exec sleep 60' | { read first; sh reader; }").
		types("secret\n").shows("started").types("a\n").shows("got a").types(ctrlC).shows(prompt)
}

func TestBackgroundJobLeavesTheTerminalAlone(t *testing.T) {
	s := newSite(t)
	c := s.shell("baton run x -- sh reader &").shows("started").shows("Stopped")
	c.types("echo $((6*7))\n").shows("42").shows(prompt)
	c.types("fg\n").shows("baton run").types("a\n").shows("got a").types(ctrlD).returns("0")
}

func TestSuspendedJobContinuesInTheBackground(t *testing.T) {
	s := newSite(t)
	c := s.shell("baton run x -- sh sleeper").shows("started").types(ctrlZ).shows("Stopped").shows(prompt)
	c.types("bg\n").shows(prompt)
	s.reaches("S", s.pid("child"))
	c.types("kill %1\n").shows("Exit 143")
}

func TestSuspendedJobDoesNotResumeWithoutItsLock(t *testing.T) {
	onEachStore(t, func(s *site) {
		s.write("stubborn", stubborn, 0o600)
		c := s.shell("baton run --lease 3s x -- sh stubborn")
		pids := s.stubbornPIDs()
		c.types(ctrlZ).shows("Stopped").shows(prompt)
		s.takeOver(pids...)
		c.types("fg\n").shows("lost").returns("75")
	})
}

func TestWaitingOnATerminalNamesTheHolderOnce(t *testing.T) {
	onEachStore(t, func(s *site) {
		release := s.hold("--label", "backup")
		s.shell("baton run x -- true").shows("waiting for").types(ctrlC).returns("130")
		c := s.console("baton", "run", "x", "--", "echo", "mine").shows(`baton: waiting for "x"`).shows("backup")
		release()
		c.shows("mine").exits(0)
		if screen := c.stdout.String(); strings.Count(screen, "baton:") != 1 {
			s.Errorf("want one notice: %q", screen)
		}
	})
}
