package httpguard

import (
	"context"
	"errors"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/resend"
)

// The window is a minimum hold on a second name. It is opened before the key's
// lock is released, so a duplicate always meets the one or the other.

const (
	// maxResponseDelay is how long a response waits for its window to open.
	maxResponseDelay = 2 * time.Second
	// minRetryFor is how long an outage is sat out to open a window, if that itself is shorter.
	minRetryFor = time.Minute
)

func windowName(key string) string { return lockName("http-done:", key) }

// processed reports whether a request with the key succeeded within the window.
func (g *guard) processed(ctx context.Context, key string) (bool, error) {
	if g.window == 0 {
		return false, nil
	}
	info, err := g.locks.Inspect(ctx, windowName(key))
	return len(info.Holders) > 0, err
}

// openWindowAndUnlock records a success. If the store fails, it goes on in the
// background, so that the response is not held up, and hold keeps duplicates out.
func (g *guard) openWindowAndUnlock(ctx context.Context, key string, hold *baton.Hold) {
	first, cancel := context.WithTimeout(ctx, maxResponseDelay)
	defer cancel()
	err := g.openWindow(first, key)
	if err == nil || errors.Is(err, baton.ErrBusy) { // busy: it is open already
		g.unlock(ctx, hold)
		return
	}
	go func() {
		if err := g.retryOpenWindow(ctx, key, err); err != nil {
			g.warnOfDuplicate(ctx, err)
			if errors.Is(err, baton.ErrClosed) {
				return // nothing renews the lock, and the rest of its lease is the only window there can be
			}
		}
		g.unlock(ctx, hold)
	}()
}

func (g *guard) openWindow(ctx context.Context, key string) error {
	window, err := g.locks.TryLock(ctx, windowName(key), baton.HoldAtLeast(g.window))
	if err == nil {
		_ = window.Unlock(ctx) // the minimum hold stands either way
	}
	return err
}

// retryOpenWindow follows an attempt that failed with err.
func (g *guard) retryOpenWindow(ctx context.Context, key string, err error) error {
	giveUp := time.Now().Add(max(g.window, minRetryFor))
	var lastFault time.Time
	for time.Now().Before(giveUp) {
		switch {
		case resend.IsOutage(err):
			lastFault = time.Now()
		case !errors.Is(err, baton.ErrBusy):
			return err
		case time.Since(lastFault) > driver.DefaultLease:
			// Until now, the holder could have been a failed attempt of ours,
			// which the client takes back.
			return nil
		}
		time.Sleep(resend.OutagePoll)
		err = g.openWindow(ctx, key)
	}
	return err
}
