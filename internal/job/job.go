//go:build unix

package job

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var stdio = []uintptr{0, 1, 2}

// ErrWatchdog means that the watchdog died. The job has been sent KILL.
var ErrWatchdog = errors.New("the watchdog process died")

// A Lock is what protects a command.
type Lock interface {
	// Context ends when the command must stop.
	Context() context.Context
	// Deadline is when the command must be gone. It moves as the lock is renewed.
	Deadline() time.Time
}

// A Command is what to run.
type Command struct {
	Args []string
	Env  []string // of a repeated name, the last counts
	// Grace is how long before the lock's deadline the command gets TERM.
	Grace time.Duration
}

// A Result says how a command ended.
type Result struct {
	// Started is set unless the command surely never ran.
	Started bool
	// Survivors is set if some of the job may still run, after ErrWatchdog.
	Survivors bool
	Status    syscall.WaitStatus
	// Forwarded is the last signal to end that the command got only because the program did, or zero.
	// One from the keyboard does not count: it would have reached the command without the program too.
	Forwarded syscall.Signal
	// EndedLeftovers is set if descendants that outlived the command were ended.
	EndedLeftovers bool
	// Cut is set if the command was ended, or never begun, because of the lock.
	Cut bool
	// KeptInterrupt is set if the command had the terminal and was not passed a
	// SIGINT: any that it got came from the keyboard, and this group missed it.
	KeptInterrupt bool
}

// A Runner runs one command.
type Runner struct {
	link     link
	watchdog int   // its pid, until it is reaped
	spared   []int // children that the program inherited from a shell that it replaced
}

// NewRunner starts a watchdog without waiting for it, so that it gets ready
// while the lock is being taken. No other goroutine may be starting processes.
func NewRunner() (*Runner, error) {
	self, err := executable()
	if err != nil {
		return nil, fmt.Errorf("start the watchdog: %w", err)
	}
	// The watchdog's end keeps its number, so as to displace none of the
	// descriptors that the command is to inherit.
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, fmt.Errorf("start the watchdog: %w", err)
	}
	defer func() { _ = syscall.Close(ends[1]) }()
	syscall.CloseOnExec(ends[0])
	_ = syscall.SetNonblock(ends[0], true) // lets Close interrupt a read
	r := &Runner{link: link{os.NewFile(uintptr(ends[0]), "link")}, spared: ownChildren()}
	adoptOrphans() // the job, if the watchdog dies
	// One processor is all that it needs, and is the quickest to set up.
	r.watchdog, err = syscall.ForkExec(self, []string{watchdogName, strconv.Itoa(ends[1])},
		&syscall.ProcAttr{Env: []string{"GOMAXPROCS=1"}, Files: stdio, Sys: &syscall.SysProcAttr{Setpgid: true}})
	if err != nil {
		_ = r.link.Close()
		return nil, fmt.Errorf("start the watchdog: %w", err)
	}
	return r, nil
}

// Close ends the watchdog. It must not be called while Run is running.
func (r *Runner) Close() {
	_ = r.link.Close()
	if r.watchdog != 0 {
		killChild(r.watchdog)
		r.watchdog = 0
	}
}

// LookPath finds a program as execvp does, which has a search path of its own where PATH is not set.
func LookPath(program string) (string, error) {
	if _, set := os.LookupEnv("PATH"); !set && !strings.Contains(program, "/") {
		for _, dir := range []string{"/bin/", "/usr/bin/"} {
			if path, err := exec.LookPath(dir + program); err == nil {
				return path, nil
			}
		}
	}
	path, err := exec.LookPath(program)
	if errors.Is(err, exec.ErrDot) {
		err = nil
	}
	return path, err
}

// Run runs cmd under lock, passes it what arrives on signals, and returns when
// it and all that it left behind have gone. A command that cannot
// be started gives an *exec.Error.
func (r *Runner) Run(cmd Command, lock Lock, signals chan os.Signal) (Result, error) {
	path, err := LookPath(cmd.Args[0])
	if err != nil {
		return Result{}, err
	}
	if lock.Context().Err() != nil {
		return Result{Cut: true}, nil
	}
	c := control{link: r.link, tty: openTerminal(), signals: signals, eager: standsAlone()}
	defer func() {
		signal.Ignore(syscall.SIGTTOU) // caught, it would make a write from the background spin
		_ = syscall.Close(int(c.tty))
	}()
	c.listen()
	c.lent = c.eager && c.inForeground()
	if !r.order(message{Kind: orderStart, Value: int64(cmd.Grace), Deadline: instantOf(lock.Deadline()), Foreground: c.lent}) {
		return Result{}, ErrWatchdog
	}
	r.link.sendWords(append([]string{path}, cmd.Args...))
	r.link.sendWords((&exec.Cmd{Env: cmd.Env}).Environ())
	return r.supervise(&c, cmd, lock)
}

// order sends m to the watchdog, and continues it in case it was stopped.
func (r *Runner) order(m message) bool {
	target(r.watchdog).signal(syscall.SIGCONT)
	return r.link.send(m)
}

func (r *Runner) supervise(c *control, cmd Command, lock Lock) (Result, error) {
	reports, ending := r.link.messages(), lock.Context().Done()
	var signals <-chan os.Signal // they wait until there is a command to get them
	interrupted := false
	var typed os.Signal // the last that the program may have had from the keyboard
	look := time.NewTimer(0)
	defer look.Stop()
	tell := func(order kind) {
		deadline := lock.Deadline()
		r.order(message{Kind: order, Value: int64(instantOf(deadline))})
		// Looking again in half the time left to TERM brings the watchdog each
		// renewal before it would act on this deadline.
		look.Reset(max((time.Until(deadline)-cmd.Grace)/2, sweepEvery))
	}
	for {
		select {
		case <-look.C:
			tell(orderDeadline)
		case <-ending:
			ending = nil
			tell(orderEnd)
		case sig := <-signals:
			interrupted = interrupted || sig == syscall.SIGINT
			if (sig == syscall.SIGINT || sig == syscall.SIGQUIT) && c.inForeground() {
				typed = sig
			}
			tell(orderDeadline)
			c.signalled(sig.(syscall.Signal))
		case report, ok := <-reports:
			switch {
			case !ok:
				return Result{Started: true, Survivors: !r.killJob(c, lock)}, ErrWatchdog
			case report.Kind == reportStarted:
				c.pid, signals = int(report.Value), c.signals
			case report.Kind == reportStopped:
				tell(orderDeadline)
				c.stopped(report)
			case report.Kind == reportFailed:
				return Result{}, &exec.Error{Name: cmd.Args[0], Err: syscall.Errno(report.Value)}
			case report.Kind == reportTooLate:
				return Result{Cut: true}, nil
			default:
				if syscall.Signal(report.Forwarded) == typed {
					report.Forwarded = 0
				}
				return Result{Started: true, Status: syscall.WaitStatus(report.Value), Cut: report.Cut,
					Forwarded: syscall.Signal(report.Forwarded), EndedLeftovers: report.EndedLeftovers, KeptInterrupt: c.lent && !interrupted}, nil
			}
		}
	}
}

// killJob stands in for a watchdog that has died, and reports whether the job has
// gone. What will not die is waited for until the lock ends, or the program is
// asked to.
func (r *Runner) killJob(c *control, lock Lock) bool {
	r.Close() // once the watchdog is reaped, its children are this process's
	if c.commandInForeground() {
		c.lend(false)
	}
	for {
		reap(func(int, syscall.WaitStatus) {})
		job := search{command: c.pid, spared: r.spared, programGroup: ownGroup()}.find()
		if len(job.targets) == 0 {
			return true
		}
		job.signal(syscall.SIGKILL)
		select {
		case <-time.After(sweepEvery):
		case sig := <-c.signals:
			if slices.Contains(endSignals, sig.(syscall.Signal)) {
				return false
			}
		}
		if time.Now().After(lock.Deadline()) {
			return false
		}
	}
}
