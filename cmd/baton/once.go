//go:build unix

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/job"
	"github.com/batonlock/baton/internal/resend"
)

var (
	errSkipped = errors.New("skipped: the command has been run already")
	errOverdue = fmt.Errorf("%w: the run of an earlier period is still going", baton.ErrBusy)
)

// onceFlags make baton run into baton.Client.Once.
type onceFlags struct {
	per         duration
	retryFailed bool
}

func (o *onceFlags) register(flags *pflag.FlagSet) {
	flags.Var(&o.per, "once-per", "run once in each such period, across all hosts, and else skip; 0 means once for good")
	flags.BoolVar(&o.retryFailed, "retry-failed", false, "with --once-per, run again after an attempt that failed")
}

// check keeps a host that lacks the program from using up the period's attempt.
func (o *onceFlags) check(program string) error {
	if !o.per.given && o.retryFailed {
		return errors.New("--retry-failed needs --once-per")
	}
	if o.per.given {
		if _, err := job.LookPath(program); err != nil {
			return startExit(err)
		}
	}
	return nil
}

// A onceRun is a call of Once, whose function waits while the job runs.
type onceRun struct {
	locks   *baton.Client
	name    string
	options []baton.Option
	waits   bool       // for a run in progress, and so for its result
	outcome chan error // of the job
	result  chan error // of the call
}

func (o *onceFlags) newRun(locks *baton.Client, name string, options []baton.Option, waits bool) *onceRun {
	if o.per.Duration > 0 {
		options = append(options, baton.Per(o.per.Duration))
	}
	if o.retryFailed {
		options = append(options, baton.RetryFailed())
	}
	if !waits {
		options = append(options, baton.Wait(0))
	}
	return &onceRun{locks, name, options, waits, make(chan error), make(chan error, 1)}
}

// take returns the hold if this process is to run the job, and else why not.
func (o *onceRun) take(waiting context.Context) (*baton.Hold, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(waiting))
	stop, held := context.AfterFunc(waiting, cancel), make(chan *baton.Hold)
	go func() {
		defer cancel()
		_, err := o.locks.Once(ctx, o.name, func(_ context.Context, h *baton.Hold) error {
			stop()
			held <- h
			return <-o.outcome
		}, o.options...)
		o.result <- err
	}()
	select {
	case h := <-held:
		return h, nil
	case err := <-o.result:
		switch other, made := errors.AsType[*baton.RunError](err); {
		case err == nil || made && !o.waits:
			return nil, errSkipped
		case made && errors.Is(err, baton.ErrBusy):
			return nil, err
		case made:
			return nil, &exit{status: cmp.Or(other.Run.ExitCode, exitLost), reason: err}
		}
		if errors.Is(err, baton.ErrBusy) && !resend.IsOutage(err) {
			if last, _ := o.locks.LastRun(waiting, o.name); last != nil && last.Outcome == "running" {
				err = fmt.Errorf("%w: %s", errOverdue, describeRun(last))
			}
		}
		return nil, err
	}
}

// A jobError is how a job failed, as the record of its run keeps it.
type jobError struct {
	error
	status int
}

func (e *jobError) ExitCode() int { return e.status }

// finish records how the job ended, releases the lock, and returns only the error of those.
func (o *onceRun) finish(result job.Result, notRun error) error {
	var failure error
	if notRun != nil {
		failure = &jobError{errors.New(notRun.Error()), startExit(notRun).status}
	} else if e := commandExit(result); e.status != 0 {
		failure = &jobError{errors.New(e.Error()), e.status}
	}
	o.outcome <- failure
	if err := <-o.result; errors.Is(err, baton.ErrLost) || resend.IsOutage(err) {
		return err
	}
	return nil
}
