//go:build unix

package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store"
)

// patience bounds waits for things that must happen.
const patience = 30 * time.Second

// password must never show in a message.
const password = "hunter2"

// TestMain builds the command, and puts it first on PATH.
func TestMain(m *testing.M) {
	var program testenv.Program
	dir := program.TempDir()
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", dir, ".").CombinedOutput(); err != nil {
		program.Fatalf("go build: %v\n%s", err, out)
	}
	if err := os.Setenv("PATH", dir+":"+os.Getenv("PATH")); err != nil {
		program.Fatalf("%v", err)
	}
	m.Run()
	program.Close()
}

// A site is a working directory and a store. Its tests lock the name "x".
type site struct {
	*testing.T
	dir, url string
}

func newSite(t *testing.T) *site {
	t.Parallel()
	return &site{T: t, dir: t.TempDir(), url: "file://" + filepath.Join(t.TempDir(), "locks")}
}

func redisURL(addr string) string { return "redis://" + addr + "?restart_grace=0" }

func onEachStore(t *testing.T, test func(s *site)) {
	t.Parallel()
	t.Run("file", func(t *testing.T) { test(newSite(t)) })
	t.Run("redis", func(t *testing.T) {
		s := newSite(t)
		s.url = redisURL(testenv.StartRedis(t).Addr)
		test(s)
	})
}

// A transcript is output that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

type process struct {
	*exec.Cmd
	site           *site
	stdout, stderr transcript
	done           chan struct{}
}

// command prepares a process in a session of its own, away from any terminal.
func (s *site) command(argv ...string) *process {
	p := &process{Cmd: exec.Command(argv[0], argv[1:]...), site: s, done: make(chan struct{})}
	p.Dir = s.dir
	p.Env = append(os.Environ(), "BATON_STORE="+s.url, "SHELL=/bin/sh")
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	p.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	p.WaitDelay = 5 * time.Second
	return p
}

func (p *process) start() *process {
	p.site.Helper()
	if err := p.Start(); err != nil {
		p.site.Fatal(err)
	}
	go func() {
		_ = p.Wait()
		close(p.done)
	}()
	p.site.Cleanup(func() {
		_ = p.Process.Kill()
		<-p.done
	})
	return p
}

// run starts `baton run args...`.
func (s *site) run(args ...string) *process {
	s.Helper()
	return s.command(append([]string{"baton", "run"}, args...)...).start()
}

// hold takes "x" until release is called.
func (s *site) hold(flags ...string) (release func()) {
	s.Helper()
	p := s.command(append([]string{"baton", "run", "x", "-c", "echo held; cat"}, flags...)...)
	stdin, err := p.StdinPipe()
	if err != nil {
		s.Fatal(err)
	}
	p.start()
	s.eventually("the lock is held", func() bool { return p.stdout.String() == "held\n" })
	return func() {
		_ = stdin.Close()
		p.exits(0)
	}
}

func (p *process) signal(sig syscall.Signal) { p.site.kill(p.Process.Pid, sig) }

func (s *site) kill(pid int, sig syscall.Signal) {
	s.Helper()
	if err := syscall.Kill(pid, sig); err != nil {
		s.Fatalf("send %v to %d: %v", sig, pid, err)
	}
}

func (p *process) exits(want int) *process {
	p.site.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.site.Fatalf("%q is still running; stderr: %s", p.Args, &p.stderr)
	}
	if p.ProcessState.ExitCode() != want {
		p.site.Fatalf("%q: %v, want %d; stderr: %s", p.Args, p.ProcessState, want, &p.stderr)
	}
	return p
}

func (p *process) prints(want string) {
	p.site.Helper()
	if got := p.stdout.String(); got != want || p.stderr.String() != "" {
		p.site.Errorf("%q printed %q, want %q; stderr: %s", p.Args, got, want, &p.stderr)
	}
}

// says checks that standard error is one line of baton's that has every part.
func (p *process) says(parts ...string) {
	p.site.Helper()
	got := p.stderr.String()
	if !strings.HasPrefix(got, "baton: ") || strings.Count(got, "\n") != 1 || strings.Contains(got, "\x1b") {
		p.site.Errorf("%q: stderr is not one plain line from baton: %q", p.Args, got)
	}
	if strings.Contains(got, password) {
		p.site.Errorf("the password shows: %q", got)
	}
	for _, part := range parts {
		if !strings.Contains(got, part) {
			p.site.Errorf("%q: stderr lacks %q: %q", p.Args, part, got)
		}
	}
}

func (s *site) eventually(what string, cond func() bool) {
	s.Helper()
	testenv.Eventually(s, patience, what, cond)
}

func (s *site) read(file string) string {
	text, _ := os.ReadFile(filepath.Join(s.dir, file))
	return string(text)
}

func (s *site) write(file, text string, mode os.FileMode) {
	s.Helper()
	if err := os.WriteFile(filepath.Join(s.dir, file), []byte(text), mode); err != nil {
		s.Fatal(err)
	}
}

// pid waits for a job to write a pid to file.
func (s *site) pid(file string) int {
	s.Helper()
	s.eventually(file+" is written", func() bool { return strings.HasSuffix(s.read(file), "\n") })
	pid, err := strconv.Atoi(strings.TrimSpace(s.read(file)))
	if err != nil {
		s.Fatal(err)
	}
	return pid
}

// state returns the first letter of a process's state, or "" if it has ended.
func state(pid int) string {
	out, _ := exec.Command("ps", "-o", "stat=", "-p", strconv.Itoa(pid)).Output()
	return strings.Trim(fmt.Sprintf("%.1s", bytes.TrimSpace(out)), "Z")
}

func (s *site) reaches(want string, pids ...int) {
	s.Helper()
	for _, pid := range pids {
		s.eventually(fmt.Sprintf("process %d is in state %q", pid, want), func() bool { return state(pid) == want })
	}
}

func (s *site) client() *baton.Client {
	s.Helper()
	opened, err := store.Open(s.Context(), s.url)
	if err != nil {
		s.Fatal(err)
	}
	locks := baton.New(opened)
	s.Cleanup(func() { _ = locks.Close() })
	return locks
}

func (s *site) inspect(locks *baton.Client) baton.Info {
	s.Helper()
	info, err := locks.Inspect(s.Context(), "x")
	if err != nil {
		s.Fatal(err)
	}
	return info
}

// takeOver waits for "x", and checks that by then none of pids exists.
func (s *site) takeOver(pids ...int) {
	s.Helper()
	err := s.client().Do(s.Context(), "x", func(context.Context, *baton.Hold) error {
		for _, pid := range pids {
			if syscall.Kill(pid, 0) == nil && state(pid) != "" {
				s.Errorf("process %d is alive while a rival has the lock", pid)
			}
		}
		return nil
	}, baton.Wait(patience))
	if err != nil {
		s.Fatal(err)
	}
}

// stubborn is a job with a grandchild. Only KILL ends either within a minute.
const stubborn = `
	sh -c 'trap "" TERM HUP; echo $$ >grandchild; exec sleep 60' &
	trap 'echo TERM >>got' TERM; trap '' HUP
	echo $$ >child
	until wait; do :; done`

func (s *site) stubbornPIDs() []int { return []int{s.pid("child"), s.pid("grandchild")} }
