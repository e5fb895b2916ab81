//go:build unix

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/job"
)

// minGrace is the time that even KILL needs to take effect before a deadline.
const minGrace = 50 * time.Millisecond

type runCommand struct {
	acquireFlags
	store *storeFlag

	script                   string
	lease, grace, holdAtMost duration
	once                     onceFlags
	flock                    flockFlags
}

func newRunCommand(store *storeFlag) *cobra.Command {
	r := &runCommand{store: store}
	cmd := &cobra.Command{
		Use:   "run [flags] NAME [--] COMMAND [ARG...]",
		Short: "Run a command while holding a lock",
		Long: `Run a command while holding a lock.

If the lock is lost, the command and its descendants get TERM, then KILL, both
before anyone else can have the lock. So do any that the command leaves behind,
daemons included. The command sees BATON_NAME and BATON_FENCE.

Exit status: the command's; 128+n for signal n; 1 (or -E) busy; 64 usage or
deadlock; 69 store down or unsafe; 71 system error; 75 lock lost or --hold-at-most
reached; 126 command cannot be run; 127 command not found.`,
		Example: `  baton run --store local demo -- echo hello
  baton run --store redis://host:6379 -w 30s deploy -- ./deploy.sh
  baton run --once-per 1d nightly -c 'report | mail ops'`,
		RunE: r.run,
	}
	flags := cmd.Flags()
	r.register(flags)
	flags.Var(&r.holdAtMost, "hold-at-most", "end the command after this long")
	flags.Var(&r.lease, "lease", "how long the lock outlives a crash (default "+driver.DefaultLease.String()+")")
	flags.Var(&r.grace, "grace", "time between TERM and KILL (default a third of the lease)")
	r.once.register(flags)
	r.flock.register(flags)
	flags.SetInterspersed(false) // the command's own flags are left alone
	flags.StringVarP(&r.script, "command", "c", "", "run this `string` with $SHELL, in place of COMMAND")
	return cmd
}

// split finds the lock's name and the command among args.
func (r *runCommand) split(args []string) (name string, command []string, err error) {
	scripted := r.flags.Changed("command")
	if err := r.flock.check(append(args, "")[0], scripted || len(args) > 1); err != nil {
		return "", nil, err
	}
	switch {
	case scripted && len(args) == 1:
		return args[0], []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", r.script}, nil
	case scripted:
		return "", nil, errors.New("want NAME -c 'STRING', with no other arguments")
	case len(args) < 2:
		return "", nil, errors.New("want NAME COMMAND [ARG...], or NAME -c 'STRING'")
	}
	return args[0], args[1:], nil
}

// timing returns the grace, and the options that depend on it.
func (r *runCommand) timing() (time.Duration, []baton.Option, error) {
	lease := r.lease.or(driver.DefaultLease)
	grace := max(r.grace.or(lease/3), minGrace)
	options := []baton.Option{baton.Lease(lease), baton.Grace(grace)}
	if r.holdAtMost.given {
		if r.holdAtMost.Duration == 0 || r.holdAtMost.Duration < r.holdAtLeast.Duration {
			return 0, nil, errors.New("--hold-at-most must be above zero, and no less than --hold-at-least")
		}
		// The library's cap is on the deadline, by which KILL is due.
		options = append(options, baton.HoldAtMost(r.holdAtMost.Duration+grace))
	}
	return grace, options, nil
}

func (r *runCommand) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	if len(args) > 0 { // flags may follow the name too
		if err := r.flags.Parse(args[1:]); err != nil {
			return flagError(cmd, err)
		}
		args = append(args[:1:1], r.flags.Args()...)
	}
	if r.flags.Changed("help") {
		return cmd.Help()
	} else if r.flock.version {
		_, err := fmt.Println("baton version", buildVersion())
		return outputExit(err)
	}
	name, command, err := r.split(args)
	if err != nil {
		return err
	}
	options, err := r.options()
	if err != nil {
		return err
	}
	grace, timing, err := r.timing()
	if err != nil {
		return err
	}
	if err := r.once.check(command[0]); err != nil {
		return err
	}

	runner, err := job.NewRunner()
	if err != nil {
		return &exit{status: exitOS, reason: err}
	}
	defer runner.Close()
	opened, err := r.store.open(ctx)
	if err != nil {
		return err
	}
	locks := baton.New(opened)
	defer locks.Close()
	signals := make(chan os.Signal, 32)
	job.Notify(signals)
	options = append(options, timing...)
	take := func(ctx context.Context) (*baton.Hold, error) { return locks.Lock(ctx, name, options...) }
	var once *onceRun
	if r.once.per.given {
		once = r.once.newRun(locks, name, options, r.wait.given && !r.triesOnce())
		take = once.take
	}
	hold, err := r.acquire(ctx, locks, name, take, signals)
	if err != nil {
		return err
	}

	env := append(os.Environ(), "BATON_NAME="+name, "BATON_FENCE="+strconv.FormatInt(hold.Fence(), 10), holdsEntry(name, hold))
	granted := time.Now()
	result, err := runner.Run(job.Command{Args: command, Env: env, Grace: grace}, hold, signals)
	if result.Survivors {
		return &exit{status: exitOS, reason: fmt.Errorf("%w: some of the command's processes outlived KILL, and the lock is left to expire", err)}
	}
	capped := r.reachedMaximum(min(time.Since(granted), hold.Deadline().Sub(granted)-grace))
	var released error
	switch {
	case once != nil:
		released = once.finish(result, err)
	case result.Started:
		released = hold.Unlock(ctx)
	default:
		released = r.giveBack(ctx, locks, name, hold)
	}
	switch {
	case errors.Is(err, job.ErrWatchdog) && result.Started:
		return &exit{status: exitOS, reason: fmt.Errorf("%w: the command was killed", err)}
	case errors.Is(err, job.ErrWatchdog):
		return &exit{status: exitOS, reason: fmt.Errorf("%w: the command was not started", alsoKept(err, released))}
	case err != nil:
		return startExit(alsoKept(err, released))
	case result.Cut && capped:
		return &exit{status: exitLost, reason: fmt.Errorf("--hold-at-most %v reached on %q: the command was ended", r.holdAtMost.Duration, name)}
	case result.Cut && !errors.Is(released, baton.ErrLost):
		return &exit{status: exitLost, reason: fmt.Errorf("lock lost: %q was not renewed in time", name)}
	case errors.Is(released, baton.ErrLost):
		return storeExit(released)
	case released != nil:
		say(fmt.Sprintf("the lock is left to expire: %s", strings.TrimPrefix(released.Error(), "baton: ")))
	}
	if result.Forwarded != 0 {
		say(fmt.Sprintf("passed %s on to the command", unix.SignalName(result.Forwarded)))
	}
	if result.EndedLeftovers {
		say("ended what the command left running, since it would have outlived the lock: wait for it, or start a daemon through a service manager")
	}
	r.sayIfVerbose("the command ended with %v", commandExit(result))
	return commandExit(result)
}

// reachedMaximum reports whether a hold that was good for so long was ended by
// --hold-at-most. That counts from the request, a little before the grant.
func (r *runCommand) reachedMaximum(held time.Duration) bool {
	return r.holdAtMost.given && held >= r.holdAtMost.Duration-500*time.Millisecond
}

// startExit classifies a command that could not be started, as a shell does.
func startExit(err error) *exit {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return &exit{status: exitNotFound, reason: err}
	}
	return &exit{status: exitCannotRun, reason: err}
}

func commandExit(result job.Result) *exit {
	if !result.Status.Signaled() {
		return &exit{status: result.Status.ExitStatus()}
	}
	e := signalExit(result.Status.Signal())
	e.groupMissedIt = result.KeptInterrupt
	return e
}
