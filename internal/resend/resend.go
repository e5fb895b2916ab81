// Package resend repeats a request whose outcome is unknown. That is safe because
// every request of the driver contract is idempotent.
package resend

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/batonlock/baton/driver"
)

// Limit is how long a failing request is sent again. It is sent twice in any case,
// since only its reply may have been lost.
const Limit = time.Second

// OutagePoll is the pace at which those who sit out an outage ask the store again.
const OutagePoll = 200 * time.Millisecond

// IsOutage reports whether err is the store's fault, and may pass: it is down, or unsafe for now.
func IsOutage(err error) bool {
	return errors.Is(err, driver.ErrUnavailable) || errors.Is(err, driver.ErrUnsafe)
}

// ErrInterrupted means that a context ended before the store had said anything.
var ErrInterrupted = errors.New("interrupted")

// Do calls send until the store answers, ctx ends, or Limit has passed.
func Do(ctx context.Context, send func() error) error { return Explain(ctx, Reason(ctx, send)) }

// Reason is Do, but its error never matches that of ctx. It is for a context that
// the program does not know of.
func Reason(ctx context.Context, send func() error) error {
	outage := ErrInterrupted
	var backoff Backoff
	for {
		err := send()
		switch {
		case err == nil:
			return nil
		case Interrupted(ctx, err):
			return outage
		case !errors.Is(err, driver.ErrUnavailable):
			return err
		}
		outage = err
		if pause, inTime := backoff.Next(); !inTime || !Sleep(ctx, pause) {
			return outage
		}
	}
}

// Interrupted reports whether the end of ctx caused err.
func Interrupted(ctx context.Context, err error) bool {
	cause := ctx.Err()
	return cause != nil && errors.Is(err, cause)
}

// Explain makes an outage match the error of ctx, if that has ended. A store that let
// a deadline pass was unavailable; a cancellation says nothing of the store.
func Explain(ctx context.Context, err error) error {
	interrupted := errors.Is(err, ErrInterrupted)
	if !interrupted && !errors.Is(err, driver.ErrUnavailable) {
		return err
	}
	switch cause := ctx.Err(); {
	case !interrupted:
		return Because(err, cause)
	case errors.Is(cause, context.DeadlineExceeded):
		return driver.Unavailable(cause)
	default:
		return cause
	}
}

// Because makes err match cause too. Either may be nil.
func Because(err, cause error) error {
	switch {
	case cause == nil || errors.Is(err, cause):
		return err
	case err == nil:
		return cause
	}
	return fmt.Errorf("%w (%w)", err, cause)
}

// A Backoff gives the pauses between attempts: none at first, and then up to Limit.
// The zero value is ready.
type Backoff struct {
	since time.Time // the first failure
	pause time.Duration
}

// Next follows a failure. It returns the pause before the next attempt, and whether
// that would come within Limit of the first failure.
func (b *Backoff) Next() (pause time.Duration, inTime bool) {
	if b.since.IsZero() {
		b.since = time.Now()
		return 0, true
	}
	b.pause = min(2*b.pause+10*time.Millisecond, Limit)
	return b.pause, time.Since(b.since)+b.pause <= Limit
}

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}
