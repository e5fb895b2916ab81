package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

// runScattered starts a job whose descendants leave its process group in every
// usual way, and ignore TERM. It returns the watchdog and the job's processes.
func (s *site) runScattered(then string, flags ...string) (p *process, watchdog int, pids []int) {
	s.Helper()
	s.write("work", `trap '' TERM HUP; echo $$ >$1; exec sleep 60`, 0o600)
	p = s.run(append(flags, "x", "-c", `exec >/dev/null 2>&1
		echo $PPID >watchdog; trap '' TERM HUP
		timeout 100 sh work group &
		(sh work orphan &)
		setsid sh work session &
		(setsid env -i sh -c 'sh work daemon &' &)
		echo $$ >child; `+then)...)
	for _, file := range []string{"child", "group", "orphan", "session", "daemon"} {
		pids = append(pids, s.pid(file))
	}
	return p, s.pid("watchdog"), pids
}

func TestNoDescendantRunsBesideTheNextHolder(t *testing.T) {
	testenv.Slow(t, "it waits for real leases")
	t.Parallel()
	const kill, stop, none = syscall.SIGKILL, syscall.SIGSTOP, syscall.Signal(0)
	for name, fault := range map[string]struct{ baton, watchdog syscall.Signal }{
		"baton killed":                   {kill, none},
		"watchdog killed":                {none, kill},
		"both killed":                    {kill, kill},
		"baton stopped":                  {stop, none},
		"both stopped":                   {stop, stop},
		"baton stopped, watchdog killed": {stop, kill},
		"baton killed, watchdog stopped": {kill, stop},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			p, watchdog, pids := s.runScattered("wait", "--lease", "3s")
			if fault.baton != none && fault.watchdog == kill {
				time.Sleep(time.Second) // the watchdog finds each new group within 0.1 s
				p.signal(stop)          // so that neither can act on the other's death
				s.reaches("T", p.Process.Pid)
			}
			s.kill(watchdog, fault.watchdog)
			p.signal(fault.baton)
			s.takeOver(pids...)
		})
	}
}

func TestJobEndsThoughBothAreStoppedAsItStarts(t *testing.T) {
	testenv.Slow(t, "it waits for a real lease")
	s := newSite(t)
	s.write("job", `kill -STOP $1 $PPID; echo $$ >child; exec sleep 60`, 0o600)
	s.command("sh", "-c", `exec baton run --lease 3s x -- sh job $$`).start()
	s.takeOver(s.pid("child"))
}

func TestBatonTakesOverFromAKilledWatchdog(t *testing.T) {
	s := newSite(t)
	// The watchdog cannot have seen the last group, and the first process is none of the job's.
	s.write("job", `kill -STOP $PPID; setsid sh -c 'echo $$ >daemon; kill -KILL $0; exec sleep 60' $PPID & wait`, 0o600)
	p := s.command("sh", "-c", `sleep 60 >/dev/null 2>&1 & echo $! >bystander; exec baton run --lease 1h x -- sh job`).start()
	daemon, bystander := s.pid("daemon"), s.pid("bystander")
	s.takeOver(daemon)
	p.exits(71).says("watchdog")
	if state(bystander) == "" {
		t.Fatal("a process that is not the job's was killed")
	}
	s.kill(bystander, syscall.SIGKILL)
}

func TestStoppedWatchdogStillEndsARevokedJob(t *testing.T) {
	testenv.Slow(t, "it waits for real leases")
	s := newSite(t)
	p, watchdog, pids := s.runScattered("wait", "--lease", "3s")
	s.kill(watchdog, syscall.SIGSTOP)
	if _, err := s.client().ForceUnlock(s.Context(), "x"); err != nil {
		s.Fatal(err)
	}
	s.takeOver(pids...)
	p.exits(75).says("revoked")
}

func TestDaemonsEndBeforeTheRelease(t *testing.T) {
	s := newSite(t)
	p, _, pids := s.runScattered("until [ -e go ]; do sleep 0.02; done; exit 3", "--grace", "0.5")
	s.write("go", "", 0o600)
	s.takeOver(pids...)
	p.exits(3).says("daemon")
}

// family returns pid and its descendants, parents first.
func family(pid int) []int {
	pids := []int{pid}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			pid, _ := strconv.Atoi(child)
			pids = append(pids, family(pid)...)
		}
	}
	return pids
}

func TestWatchdogKilledDuringTheWaitKeepsNothing(t *testing.T) {
	s := newSite(t)
	release := s.hold()
	p := s.run("--hold-at-least", "1h", "x", "--", "true")
	s.eventually("it queues", func() bool { return len(s.status("x").Waiters) == 1 })
	watchdog := family(p.Process.Pid)[1]
	s.kill(watchdog, syscall.SIGKILL)
	s.reaches("", watchdog)
	release()
	p.exits(71).says("not started")
	s.isFree()
}

func TestJobGetsOneTERM(t *testing.T) {
	testenv.Slow(t, "it waits for late signals")
	t.Parallel()
	// It outlasts the first TERM by longer than baton would wait to send another.
	const counter = `trap 'echo TERM >>got' TERM
		sleep 60 & sleeper=$!; echo $$ >child; wait; kill $sleeper 2>/dev/null
		(trap '' TERM; exec sleep 2) & until wait; do :; done`
	for name, recipients := range map[string]func(baton, watchdog int) []int{
		"baton":             func(baton, _ int) []int { return []int{baton} },
		"baton's group":     func(baton, _ int) []int { return []int{-baton} },
		"baton's processes": func(baton, watchdog int) []int { return []int{baton, watchdog} }, // as pidof finds them
		"the unit":          func(baton, _ int) []int { return family(baton) },
		"the unit, backwards": func(baton, _ int) []int {
			pids := family(baton)
			slices.Reverse(pids)
			return pids
		},
	} {
		for job, script := range map[string]string{"job": "exec sh counter", "grandchild": "sh counter; true"} {
			t.Run(name+"/"+job, func(t *testing.T) {
				s := newSite(t)
				s.write("counter", counter, 0o600)
				p := s.run("x", "-c", "echo $PPID >watchdog; "+script)
				s.pid("child")
				watchdog := s.pid("watchdog")
				time.Sleep(200 * time.Millisecond) // the first moments are not the subject
				for i, pid := range recipients(p.Process.Pid, watchdog) {
					_ = syscall.Kill(pid, syscall.SIGTERM) // it may have ended meanwhile
					if i == 0 {
						time.Sleep(10 * time.Millisecond) // or else two signals could merge
					}
				}
				p.exits(map[string]int{"job": 0, "grandchild": 143}[job])
				s.gotTERM()
			})
		}
	}
}
