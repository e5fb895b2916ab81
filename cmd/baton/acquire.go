//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/resend"
)

// noticeAfter spares the user a notice of waits too short to see.
const noticeAfter = 200 * time.Millisecond

// acquire calls take, unless one of signals comes first, or the wait turns
// out to be for a hold that this process runs under.
func (a *acquireFlags) acquire(ctx context.Context, locks *baton.Client, name string, take func(context.Context) (*baton.Hold, error), signals <-chan os.Signal) (*baton.Hold, error) {
	waiting, stopWaiting := context.WithCancel(ctx)
	var watchers sync.WaitGroup
	var caught os.Signal
	watchers.Go(func() {
		select {
		case caught = <-signals:
			stopWaiting()
		case <-waiting.Done():
		}
	})
	if a.verbose || !a.silent() && term.IsTerminal(syscall.Stderr) {
		watchers.Go(func() { sayWhoHolds(waiting, locks, name) })
	}
	enclosing := enclosingHolds(name)
	var deadlock error
	if len(enclosing) > 0 && !a.triesOnce() {
		watchers.Go(func() {
			deadlock = a.awaitDeadlock(waiting, locks, name, enclosing)
			stopWaiting()
		})
	}
	began := time.Now()
	hold, err := take(waiting)
	stopWaiting()
	watchers.Wait()
	if caught == nil && len(signals) > 0 { // it came together with the answer
		caught = <-signals
	}

	switch busy, _ := errors.AsType[*baton.BusyError](err); {
	case caught != nil:
		e := signalExit(caught.(syscall.Signal))
		e.reason = fmt.Errorf("stopped waiting for %q: %v", name, caught)
		if err == nil {
			e.reason = alsoKept(e.reason, a.giveBack(ctx, locks, name, hold))
		}
		return nil, e
	case err == nil:
		a.sayIfVerbose("got %q after %v, with fence %d", name, time.Since(began).Round(time.Millisecond), hold.Fence())
		return hold, nil
	case errors.Is(err, errSkipped):
		a.sayIfVerbose("%v", err)
		return nil, &exit{} // the host that made the run reports on it
	case deadlock != nil:
		return nil, &exit{status: exitUsage, reason: deadlock}
	case errors.Is(err, baton.ErrBusy) && !resend.IsOutage(err):
		if busy != nil {
			if deadlock := a.deadlock(baton.Info{Name: name, Holders: busy.Holders}, enclosing); deadlock != nil {
				err = deadlock
			}
		}
		if a.silent() && !errors.Is(err, errOverdue) {
			err = nil // cron mails whatever is printed
		}
		return nil, &exit{status: a.busyStatus, reason: err}
	}
	return nil, storeExit(err)
}

// silent reports whether a busy lock is to go unmentioned.
func (a *acquireFlags) silent() bool { return a.busyStatus == 0 && !a.verbose }

func (a *acquireFlags) triesOnce() bool { return a.nonblock || a.wait.given && a.wait.Duration == 0 }

// giveBack releases a hold that was never used, and ends its minimum hold too.
func (a *acquireFlags) giveBack(ctx context.Context, locks *baton.Client, name string, hold *baton.Hold) error {
	err := hold.Unlock(ctx)
	if a.holdAtLeast.Duration == 0 {
		return err
	}
	if _, forced := locks.ForceUnlock(ctx, name, baton.IfFence(hold.Fence()), baton.Now()); resend.IsOutage(forced) {
		return forced
	}
	return err
}

// alsoKept adds to reason that the lock could not be given back, if released says so.
func alsoKept(reason, released error) error {
	if !resend.IsOutage(released) {
		return reason
	}
	return fmt.Errorf("%w; the lock is left to expire: %s", reason, strings.TrimPrefix(released.Error(), "baton: "))
}

func sayWhoHolds(waiting context.Context, locks *baton.Client, name string) {
	for {
		select {
		case <-waiting.Done():
			return
		case <-time.After(noticeAfter):
		}
		info, err := locks.Inspect(waiting, name)
		if err != nil || len(info.Holders) == 0 || waiting.Err() != nil {
			continue
		}
		notice := fmt.Sprintf("waiting for %q, held by %v", name, info.Holders[0])
		if others := len(info.Holders) - 1; others > 0 {
			notice += fmt.Sprintf(" and %d more", others)
		}
		say(notice)
		return
	}
}
