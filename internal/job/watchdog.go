//go:build unix

package job

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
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
	// While the command runs, the search for new process groups slows down to
	// searchEvery. A job with many threads gets searchPerThread for each, which
	// keeps the search to about a hundredth of a processor.
	searchEvery     = 100 * time.Millisecond
	searchPerThread = time.Millisecond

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
	w := watchdog{link: link{os.NewFile(uintptr(fd), "link")}, termBy: never, killBy: never, exitedAt: never, armed: map[target]func(){}}
	w.serve()
	os.Exit(0)
}

type watchdog struct {
	link         link
	pid          int // of the command, and so of its group
	programGroup int

	grace    time.Duration
	deadline instant
	// termBy and killBy bring the signals forward from where deadline puts them.
	termBy, killBy instant

	armed     map[target]func() // what the kernel kills if the watchdog dies; see killAtExit
	alarm     alarm
	canary    canary
	forwarder signalForwarder
	resumes   int64

	signalled bool     // the job was asked to end
	askedTERM []target // what has had a TERM that was meant for the program
	termed    []target // what has had the watchdog's own

	exitedAt       instant // of the command
	status         syscall.WaitStatus
	cut            bool
	endedLeftovers bool
	forwarded      syscall.Signal
	orphaned       bool // the program died before the job had ended
}

func (w *watchdog) serve() {
	runtime.LockOSThread() // the parent-death signal follows the forking thread
	// Caught rather than ignored, since the command would inherit that.
	Notify(make(chan os.Signal, 1))
	adoptOrphans()
	tty := openTerminal()
	w.programGroup, _ = unix.Getpgid(os.Getppid())
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	w.alarm = newAlarm()

	order, err := w.link.receive()
	if err != nil {
		return
	}
	w.grace, w.deadline = time.Duration(order.Value), order.Deadline
	last := message{Kind: reportTooLate}
	var errno syscall.Errno
	switch err := w.start(tty, order.Foreground); {
	case err == nil:
		w.armed[groupOf(w.pid)] = killAtExit(groupOf(w.pid))
		w.link.send(message{Kind: reportStarted, Value: int64(w.pid)})
		w.watch(children)
		last = message{Kind: reportDone, Value: int64(w.status), Forwarded: int64(w.forwarded), Cut: w.cut, EndedLeftovers: w.endedLeftovers}
	case errors.As(err, &errno):
		last = message{Kind: reportFailed, Value: int64(errno)}
	}
	if order.Foreground || w.pid != 0 {
		tty.reclaim(w.programGroup)
	}
	w.link.send(last)
	if w.orphaned { // last, since standard error can block
		fmt.Fprintln(os.Stderr, "baton: killed the command, since baton itself was killed and nothing renews the lock")
	}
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
	w.setAlarm() // first, since the command can run for long before this process does again
	if now() >= w.lockEndsAt() {
		return os.ErrDeadlineExceeded
	}
	attr := &syscall.SysProcAttr{Setpgid: true, Foreground: foreground, Ctty: int(tty)}
	dieWithParent(attr)
	process := &syscall.ProcAttr{Env: env, Files: stdio, Sys: attr}
	if w.pid, err = syscall.ForkExec(argv[0], argv[1:], process); errors.Is(err, syscall.ENOEXEC) {
		// As execvp does, for a script with no #! line.
		w.pid, err = syscall.ForkExec("/bin/sh", slices.Concat([]string{"sh", "--", argv[0]}, argv[2:]), process)
	}
	return err
}

func (w *watchdog) exited() bool { return w.exitedAt != never }

// lockEndsAt is when the job gets TERM for the lock's sake.
func (w *watchdog) lockEndsAt() instant { return min(w.termBy, w.deadline.add(-w.grace)) }

// termAt is when it gets TERM for that, or for outliving the command.
func (w *watchdog) termAt() instant {
	switch {
	case !w.exited():
		return w.lockEndsAt()
	case w.signalled:
		return min(w.lockEndsAt(), w.exitedAt.add(lingerAfterSignal))
	}
	return min(w.lockEndsAt(), w.exitedAt.add(lingerAfterExit))
}

// killMargin leaves time for the processes to die before the deadline.
func (w *watchdog) killMargin() time.Duration { return min(w.grace/4, 250*time.Millisecond) }

func (w *watchdog) killAt() instant { return min(w.killBy, w.deadline.add(-w.killMargin())) }

// setAlarm has the kernel continue the watchdog from when TERM is due, in case it is stopped by then.
func (w *watchdog) setAlarm() { w.alarm.set(w.lockEndsAt(), w.killMargin()/2) }

// watch returns when the command and all that it left behind have gone. Nothing
// in it waits for the program, which may be stopped.
func (w *watchdog) watch(children <-chan os.Signal) {
	// A command that is over at once needs none of the upkeep below.
	select {
	case <-children:
	case <-time.After(sweepEvery):
	}
	reap(w.note)
	if w.exited() && len(w.find().targets) == 0 {
		return
	}
	w.canary = startCanary()
	defer w.canary.stop()
	orders, began := w.link.messages(), time.Now()
	for pause := time.Duration(0); ; {
		w.setAlarm()
		select {
		case order, ok := <-orders:
			if ok {
				w.obey(order)
			} else {
				orders, w.killBy, w.orphaned = nil, 0, true
			}
		case <-children:
		case <-time.After(pause):
		}
		reap(w.note)
		job := w.find()
		if w.exited() && len(job.targets) == 0 {
			return
		}
		w.arm(job.targets)
		next := min(w.enforce(job), w.forwarder.settle(now(), func(sig syscall.Signal, broadcast bool) { w.pass(job, sig, broadcast) }))
		pause = sweepEvery
		if !w.exited() { // most groups are made in a job's first moments
			pause = max(pause, min(time.Since(began)/10, searchEvery), time.Duration(job.threads)*searchPerThread)
		}
		pause = min(pause, next.until())
	}
}

func (w *watchdog) find() processes {
	return search{command: w.pid, spared: []int{w.canary.pid}, programGroup: w.programGroup}.find()
}

// arm has the kernel kill these, and no others, if the watchdog dies.
func (w *watchdog) arm(targets []target) {
	for t, cancel := range w.armed {
		if !slices.Contains(targets, t) {
			cancel()
			delete(w.armed, t)
		}
	}
	for _, t := range targets {
		if w.armed[t] == nil {
			w.armed[t] = killAtExit(t)
		}
	}
}

// enforce sends the TERM and KILL that are due, and returns when to call it again.
func (w *watchdog) enforce(job processes) instant {
	t := now()
	if t >= w.termAt() {
		w.cut = w.cut || !w.exited() || t >= w.deadline.add(-w.grace)
		w.endedLeftovers = w.endedLeftovers || w.exited()
		w.termBy, w.killBy = t, min(w.killBy, t.add(w.grace))
	}
	if next := min(w.termAt(), w.killAt()); next > t {
		return next
	}
	if t >= w.killAt() {
		job.signal(syscall.SIGKILL)
		return t.add(sweepEvery)
	}
	for _, target := range job.targets {
		if slices.Contains(w.termed, target) {
			continue
		}
		w.termed = append(w.termed, target)
		// A leftover may still be acting on the TERM that ended the command.
		if !w.exited() || !slices.Contains(w.askedTERM, target) {
			target.signal(syscall.SIGTERM)
		}
		target.signal(syscall.SIGCONT)
	}
	return t.add(sweepEvery)
}

func (w *watchdog) obey(order message) {
	switch order.Kind {
	case orderDeadline:
		w.deadline = instant(order.Value)
	case orderEnd:
		w.deadline, w.termBy = instant(order.Value), 0
	case orderSignal:
		sig := syscall.Signal(order.Value)
		w.signalled = w.signalled || slices.Contains(endSignals, sig)
		w.forwarder.add(sig, now(), w.canary.pid != 0)
	}
}

// pass gives the command's group a signal of the program's, unless the whole job
// got it too. It follows enforce, so a job whose time is up dies before it wakes.
func (w *watchdog) pass(job processes, sig syscall.Signal, broadcast bool) {
	recipients := job.targets
	if !broadcast {
		recipients = []target{groupOf(w.pid)}
		recipients[0].signal(sig)
		if slices.Contains(endSignals, sig) {
			w.forwarded = sig
		}
	}
	switch sig {
	case syscall.SIGCONT:
		w.resumes++
	case syscall.SIGTERM:
		w.askedTERM = append(w.askedTERM, recipients...)
	}
}

// note acts on a child that has ended or stopped.
func (w *watchdog) note(pid int, status syscall.WaitStatus) {
	stopped := !status.Exited() && !status.Signaled()
	switch {
	case pid == w.canary.pid && !stopped:
		w.canary.forget()
		if status.Signaled() && slices.Contains(endSignals, status.Signal()) {
			w.forwarder.noteBroadcast(status.Signal(), now())
			w.signalled, w.canary = true, startCanary()
		}
	case pid != w.pid:
	case stopped:
		// StopSignal will not name SIGSTOP on the BSDs; the status always does.
		go w.link.send(message{Kind: reportStopped, Value: int64(status >> 8 & 0xff), Resumes: w.resumes})
	default:
		w.exitedAt, w.status = now(), status
	}
}
