package baton

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/acquire"
	"github.com/batonlock/baton/internal/lease"
	"github.com/batonlock/baton/internal/period"
	"github.com/batonlock/baton/internal/resend"
)

const (
	// rememberedFor is how long the record of a run outlasts two of its periods.
	rememberedFor = 32 * 24 * time.Hour
	maxErrorLen   = 1024
)

// Per makes [Client.Once] run once in each period of length d, in place of once for good.
// Periods follow the caller's local clock, as cron's do: days begin at midnight, and weeks on Monday.
func Per(d time.Duration) Option {
	return func(o *options) { o.per, o.forOnce = o.duration("Per", d, minLife), true }
}

// RetryFailed makes [Client.Once] run again if the last attempt failed or was interrupted.
func RetryFailed() Option {
	return func(o *options) { o.retryFailed, o.forOnce = true, true }
}

// A Run is one attempt of [Client.Once]. Its times are on the clock of its host.
type Run struct {
	Host  string `json:"host"`
	PID   int    `json:"pid"`
	Label string `json:"label,omitempty"`
	Fence int64  `json:"fence"`

	Start time.Time `json:"start"`
	End   time.Time `json:"end,omitzero"` // zero unless it succeeded or failed
	// Outcome is "running", "succeeded", "failed", or "interrupted" if it lost its lock or its process.
	Outcome string `json:"outcome"`
	Error   string `json:"error,omitempty"`
	// ExitCode is that of an error with an ExitCode method, such as an *exec.ExitError.
	ExitCode int `json:"exit_code,omitempty"`
}

const running, succeeded, runFailed, interrupted = "running", "succeeded", "failed", "interrupted"

// A RunError says that another caller made the run, and has not succeeded. It matches
// [ErrBusy] if that is still running.
type RunError struct{ Run Run }

func (e *RunError) Error() string {
	r := e.Run
	text := fmt.Sprintf("the run of pid %d on %q, from %s: %s", r.PID, r.Host, r.Start.Format(time.RFC3339), r.Outcome)
	if r.Error != "" {
		text += fmt.Sprintf(": %q", r.Error)
	}
	return text
}

// Is reports whether target is ErrBusy and the run is going on.
func (e *RunError) Is(target error) bool { return target == ErrBusy && e.Run.Outcome == running }

// A runRecord is a run as it is stored, in JSON.
type runRecord struct {
	Run
	period.Period
}

// Once calls fn under the lock, unless some caller on any host has done so before, and
// reports whether it did. An attempt counts even if it fails or its process dies, unless
// [RetryFailed] is given. Other callers wait for a run in progress, as far as [Wait] allows,
// and get a [*RunError] unless it succeeds. If ran is true, the error is as for [Client.Do].
// After [ErrUnreleased] the run may count as interrupted, and RetryFailed then repeats it.
func (c *Client) Once(ctx context.Context, name string, fn func(context.Context, *Hold) error, opts ...Option) (ran bool, err error) {
	o := options{wait: acquire.Forever}
	if err = o.apply(opts); err == nil && o.mode != driver.Exclusive {
		err = fmt.Errorf("%w: Once needs an exclusive lock", ErrInvalid)
	}
	if err != nil {
		return false, failed("once", name, err)
	}
	now, opts := period.Of(time.Now(), o.per), append(slices.Clip(opts), func(o *options) { o.forOnce = false })
	// settled reports whether the last run leaves this call nothing to do, and its result if so.
	// A run that is recorded as running is taken to have the outcome ifRunning. With none, that is left open.
	settled := func(ifRunning string) (bool, error) {
		last, err := c.readRun(ctx, name)
		if last == nil {
			return err != nil, failed("once", name, err)
		}
		covered, err := now.CoveredBy(last.Period, last.Start)
		if last.Outcome == running {
			last.Outcome = ifRunning
		}
		switch {
		case err != nil || !covered || last.Outcome == succeeded:
			return err != nil || covered, failed("once", name, err)
		case last.Outcome == "" || o.retryFailed && last.Outcome != running:
			return false, nil
		}
		return true, failed("once", name, &RunError{last.Run})
	}

	if done, err := settled(""); done {
		return false, err
	}
	h, err := c.Lock(ctx, name, opts...)
	// A try that has just lost to another gives that a moment to record its start.
	for pause := time.Millisecond; errors.Is(err, ErrBusy) && ctx.Err() == nil; pause *= 2 {
		if done, err := settled(running); done {
			return false, err
		} else if o.wait != 0 || pause > resend.Limit || !resend.Sleep(ctx, pause) {
			break
		}
	}
	if err != nil {
		return false, err
	}
	// An outage that costs the hold after fn has returned does not put its work in doubt.
	outlastedWork := false
	defer func() {
		if released := h.Unlock(ctx); ran && (!outlastedWork || !errors.Is(released, lease.ErrUnrenewed)) {
			err = join(err, released)
		}
	}()
	if done, err := settled(interrupted); done {
		return false, err
	}
	r := runRecord{Run{Host: c.owner.Host, PID: c.owner.PID, Label: o.label, Fence: h.Fence(), Start: time.Now(), Outcome: running}, now}
	if err := r.save(ctx, h); err != nil {
		return false, failed("once", name, err)
	}
	outcome := errPanicked
	defer func() {
		outlastedWork = h.ended() == nil
		err = r.finish(ctx, h, outcome)
		if errors.Is(err, ErrUnavailable) || outlastedWork && errors.Is(err, lease.ErrUnrenewed) {
			// Only the text of the cause is kept, since a match with ErrLost would put the work in doubt.
			err = fmt.Errorf("%w: the work has ended, but the store may show the run as interrupted (%s)", ErrUnreleased, err.Error())
		}
		err = join(outcome, failed("once", name, err))
	}()
	ran = true
	outcome = fn(h.context(true), h)
	return ran, outcome
}

// save retries through an outage until the hold ends, for DefaultLease at most. A start that was recorded without an
// answer would cost the period its run, and an end that was not would pass for a crash.
func (r *runRecord) save(ctx context.Context, h *Hold) error {
	data, _ := json.Marshal(r) // it has only text, numbers and times
	life := maxDuration
	if r.Length > 0 {
		life = min(2*r.Length+rememberedFor, maxDuration)
	}
	var outage error
	for giveUp := time.Now().Add(driver.DefaultLease); ; {
		err := h.write(ctx, runValue, data, life)
		if outage != nil && errors.Is(err, lease.ErrUnrenewed) {
			return fmt.Errorf("%w: %s", err, outage.Error())
		}
		if !errors.Is(err, ErrUnavailable) || time.Now().After(giveUp) || !resend.Sleep(ctx, resend.OutagePoll) {
			return err
		}
		outage = err
	}
}

func (r *runRecord) finish(ctx context.Context, h *Hold, outcome error) error {
	if r.End, r.Outcome = time.Now(), succeeded; outcome != nil {
		text := outcome.Error()
		r.Outcome, r.Error = runFailed, strings.ToValidUTF8(text[:min(len(text), maxErrorLen)], "")
		var exited interface{ ExitCode() int }
		if errors.As(outcome, &exited) {
			r.ExitCode = exited.ExitCode()
		}
	}
	return r.save(context.WithoutCancel(ctx), h)
}

// LastRun returns the latest attempt of [Client.Once] on name, or nil if none is remembered.
func (c *Client) LastRun(ctx context.Context, name string) (*Run, error) {
	for absent := int64(0); ; {
		last, err := c.readRun(ctx, name)
		if last == nil {
			return nil, failed("last run", name, err)
		}
		if last.Outcome == running && last.Fence == absent { // read again after its holder was gone, so it has not just ended
			last.Outcome = interrupted
		}
		if last.Outcome != running {
			return &last.Run, nil
		}
		q, err := c.inspect(ctx, name)
		if err != nil {
			return nil, failed("last run", name, err)
		}
		if slices.ContainsFunc(q.Holders, func(e driver.Entry) bool { return e.Fence == last.Fence && e.Left != 0 }) {
			return &last.Run, nil
		}
		absent = last.Fence
	}
}

func (c *Client) readRun(ctx context.Context, name string) (*runRecord, error) {
	v, err := c.read(ctx, driver.Key{Name: name, Kind: runValue})
	if len(v.Data) == 0 {
		return nil, err
	}
	var r runRecord
	if err := json.Unmarshal(v.Data, &r); err != nil {
		return nil, fmt.Errorf("%w: the record of the last run cannot be read: %w", ErrUnsafe, err)
	}
	return &r, nil
}
