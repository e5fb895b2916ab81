// Package gocronbaton runs each scheduled job on one host, with gocron v2 or robfig/cron.
//
// Neither scheduler lets a lock end a job's context, so a job goes on if its lock is lost.
// Where that matters, call [baton.Client.Once] in the job itself.
package gocronbaton

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/robfig/cron/v3"

	"github.com/batonlock/baton"
)

// A Locker is for gocron.WithDistributedLocker. A job's name is its lock's name.
type Locker struct {
	locks *baton.Client
	skew  time.Duration
}

// NewLocker returns a Locker whose locks stay taken for skew, however short the job is. That
// must be more than the time between the hosts' starts of one run, and less than the time
// between two runs.
func NewLocker(locks *baton.Client, skew time.Duration) *Locker { return &Locker{locks, skew} }

// Lock implements gocron.Locker. It waits for no holder.
func (l *Locker) Lock(ctx context.Context, name string) (gocron.Lock, error) {
	if l.skew <= 0 {
		return nil, fmt.Errorf("gocronbaton: %w: a skew of %v would let every host run a short job", baton.ErrInvalid, l.skew)
	}
	h, err := l.locks.TryLock(ctx, name, baton.HoldAtLeast(l.skew))
	if err != nil {
		return nil, err
	}
	return h, nil
}

// ErrNotLeader is what an Elector tells the schedulers that must not run jobs.
var ErrNotLeader = errors.New("gocronbaton: not the leader")

// An Elector is for gocron.WithDistributedElector.
type Elector struct {
	term    atomic.Pointer[context.Context]
	resign  context.CancelFunc
	stopped chan struct{}
	err     error // set before stopped is closed
}

// NewElector stands for leader of name, until Close.
func NewElector(locks *baton.Client, name string, opts ...baton.Option) *Elector {
	ctx, resign := context.WithCancel(context.Background())
	e := &Elector{resign: resign, stopped: make(chan struct{})}
	go func() {
		defer close(e.stopped)
		e.err = locks.Lead(ctx, name, func(term context.Context, _ *baton.Hold) error {
			e.term.Store(&term)
			<-term.Done()
			return nil
		}, opts...)
	}()
	return e
}

// IsLeader implements gocron.Elector. It makes no request.
func (e *Elector) IsLeader(context.Context) error {
	if term := e.term.Load(); term != nil && (*term).Err() == nil {
		return nil
	}
	select {
	case <-e.stopped:
		return fmt.Errorf("%w: %w", ErrNotLeader, e.err)
	default:
		return ErrNotLeader
	}
}

// Close hands the lead on at once. Call it after the scheduler's Shutdown.
func (e *Elector) Close() {
	e.resign()
	<-e.stopped
}

// OncePer wraps one job of robfig/cron, so that it runs on one host in each period. That is the
// schedule's own, such as an hour for "0 * * * *": see [baton.Per]. A run that is skipped for
// any reason but another host's is logged to slog.Default.
func OncePer(locks *baton.Client, name string, period time.Duration) cron.JobWrapper {
	return func(job cron.Job) cron.Job {
		return cron.FuncJob(func() {
			ran, err := locks.Once(context.Background(), name, func(context.Context, *baton.Hold) error {
				job.Run()
				return nil
			}, baton.Per(period), baton.Wait(0))
			if _, made := errors.AsType[*baton.RunError](err); err != nil && !made {
				slog.Warn("gocronbaton: a job's lock failed", "name", name, "ran", ran, "error", err)
			}
		})
	}
}
