//go:build unix

package job

import (
	"errors"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// watchdogName is the watchdog's first argument. Neither the program's name
	// nor the command's is among them, so that a kill by either name spares it.
	watchdogName = "lock-watchdog"

	// Processes that the command leaves behind get a moment to finish before
	// TERM: they may be flushing a pipe, or acting on a signal that they shared.
	lingerAfterExit   = 100 * time.Millisecond
	lingerAfterSignal = time.Second

	// sweepEvery paces the search for leftovers, which need not be children.
	sweepEvery = 5 * time.Millisecond

	never = instant(math.MaxInt64)
)

// In a watchdog this does not return. The command waits for it to start, so it
// comes before the packages that only main needs are set up.
func init() {
	if len(os.Args) != 2 || os.Args[0] != watchdogName {
		return
	}
	fd, err := strconv.Atoi(os.Args[1])
	if err != nil {
		return
	}
	syscall.CloseOnExec(fd)
	w := watchdog{link: link{os.NewFile(uintptr(fd), "link")}, termBy: never, killBy: never}
	w.serve()
	os.Exit(0)
}

type watchdog struct {
	link link
	pid  int // of the command, and so of its group

	grace    time.Duration
	deadline instant
	// termBy and killBy bring the signals forward from where deadline puts them.
	termBy, killBy instant

	termed    []int // groups that have had TERM
	signalled bool
	resumes   int64
	exited    bool
	status    syscall.WaitStatus
	cut       bool
}

func (w *watchdog) serve() {
	runtime.LockOSThread() // the parent-death signal follows the forking thread
	// Caught rather than ignored, since the command would inherit that.
	Notify(make(chan os.Signal, 1))
	adoptOrphans()
	tty := openTerminal()
	programGroup, _ := unix.Getpgid(os.Getppid())

	order, err := w.link.receive()
	if err != nil {
		return
	}
	w.grace, w.deadline = time.Duration(order.Value), order.Deadline
	last := message{Kind: reportDone, Cut: true}
	var errno syscall.Errno
	switch err := w.start(tty, order.Foreground); {
	case err == nil:
		w.link.send(message{Kind: reportStarted, Value: int64(w.pid)})
		w.watch()
		last.Value, last.Cut = int64(w.status), w.cut
	case errors.As(err, &errno):
		last = message{Kind: reportFailed, Value: int64(errno)}
	}
	if order.Foreground || w.pid != 0 {
		tty.reclaim(programGroup)
	}
	w.link.send(last)
}

func (w *watchdog) start(tty terminal, foreground bool) error {
	argv, err := w.link.receiveWords()
	if err != nil {
		return err
	}
	env, err := w.link.receiveWords()
	if err != nil {
		return err
	}
	if now() >= w.termAt() {
		return os.ErrDeadlineExceeded
	}
	attr := &syscall.SysProcAttr{Setpgid: true, Foreground: foreground, Ctty: int(tty)}
	dieWithParent(attr)
	w.pid, err = syscall.ForkExec(argv[0], argv[1:], &syscall.ProcAttr{Env: env, Files: stdio, Sys: attr})
	return err
}

func (w *watchdog) termAt() instant { return min(w.termBy, w.deadline.add(-w.grace)) }

// killAt leaves time for the processes to die before the deadline.
func (w *watchdog) killAt() instant {
	return min(w.killBy, w.deadline.add(-min(w.grace/4, 250*time.Millisecond)))
}

// watch returns when the command and all that it left behind have gone. Nothing
// in it waits for the program, which may be stopped.
func (w *watchdog) watch() {
	orders, changes := w.link.messages(), reap(w.pid)
	for !w.exited || len(w.groups()) > 0 {
		select {
		case order, ok := <-orders:
			if ok {
				w.obey(order)
			} else {
				orders, w.killBy = nil, 0
			}
		case status := <-changes:
			w.note(status)
		case <-time.After(w.enforce()):
		}
	}
}

// enforce sends the signals that are due, and returns how soon to call it again.
func (w *watchdog) enforce() time.Duration {
	t := now()
	if t >= w.termAt() {
		w.cut = w.cut || !w.exited || t >= w.deadline.add(-w.grace)
		w.termBy, w.killBy = t, min(w.killBy, t.add(w.grace))
	}
	if next := min(w.termAt(), w.killAt()); next > t {
		if w.exited {
			return sweepEvery
		}
		return next.until()
	}
	for _, group := range w.groups() {
		switch {
		case t >= w.killAt():
			_ = syscall.Kill(-group, syscall.SIGKILL)
		case !slices.Contains(w.termed, group):
			w.termed = append(w.termed, group)
			_ = syscall.Kill(-group, syscall.SIGTERM)
			_ = syscall.Kill(-group, syscall.SIGCONT)
		}
	}
	return sweepEvery
}

// groups returns the job's process groups that still have members.
func (w *watchdog) groups() []int {
	groups := adoptedGroups()
	if groupExists(w.pid) {
		groups = append(groups, w.pid)
	}
	return groups
}

func (w *watchdog) obey(order message) {
	switch order.Kind {
	case orderDeadline:
		w.deadline = instant(order.Value)
	case orderEnd:
		w.deadline, w.termBy = instant(order.Value), 0
	case orderSignal:
		sig := syscall.Signal(order.Value)
		if sig == syscall.SIGCONT {
			w.resumes++
			w.enforce() // a job whose time is up must die before it can wake
		}
		w.signalled = w.signalled || slices.Contains(endSignals, sig)
		_ = syscall.Kill(-w.pid, sig)
	}
}

func (w *watchdog) note(status syscall.WaitStatus) {
	if !status.Exited() && !status.Signaled() {
		// StopSignal will not name SIGSTOP on the BSDs; the status always does.
		go w.link.send(message{Kind: reportStopped, Value: int64(status >> 8 & 0xff), Resumes: w.resumes})
		return
	}
	w.exited, w.status = true, status
	linger := lingerAfterExit
	if w.signalled {
		linger = lingerAfterSignal
	}
	w.termBy = min(w.termBy, now().add(linger))
}

// reap collects every child, and yields the stops and the end of pid.
func reap(pid int) <-chan syscall.WaitStatus {
	changes := make(chan syscall.WaitStatus)
	go func() {
		for {
			var status syscall.WaitStatus
			child, err := syscall.Wait4(-1, &status, syscall.WUNTRACED, nil)
			if errors.Is(err, syscall.ECHILD) {
				return
			}
			if child == pid {
				changes <- status
			}
		}
	}()
	return changes
}

func groupExists(group int) bool {
	return !errors.Is(syscall.Kill(-group, 0), syscall.ESRCH)
}
