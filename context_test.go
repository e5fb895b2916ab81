package baton

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/faulty"
)

// usableTTL is what a holder gets of a TTL of one second.
const usableTTL = 970 * ms

// racingTimers runs test often enough to catch one that relies on a timer. The fake clock
// wakes a sleeper and the timers of the same instant in random order, so the test then
// finds what a process does that was stopped: a deadline that no timer has acted on.
func racingTimers(t *testing.T, test func(*rig)) {
	t.Helper()
	for range 100 {
		simulate(t, test)
	}
}

func TestStoppedProcessSeesItsLossAtOnce(t *testing.T) {
	for name, ended := range map[string]func(context.Context) bool{
		"Err":   func(ctx context.Context) bool { return ctx.Err() != nil },
		"Cause": func(ctx context.Context) bool { return errors.Is(context.Cause(ctx), ErrLost) },
		"Done": func(ctx context.Context) bool {
			select {
			case <-ctx.Done():
				return true
			default:
				return false
			}
		},
	} {
		racingTimers(t, func(r *rig) {
			ctx := r.lock(r.client, TTL(time.Second)).Context()
			time.Sleep(usableTTL - 1)
			equal(r, name+" before the deadline", ended(ctx), false)
			time.Sleep(time.Nanosecond)
			equal(r, name+" at the deadline", ended(ctx), true)
		})
	}
}

func (r *rig) nest(outer, inner Option, fn func(context.Context, *Hold) error) error {
	return r.client.Do(r.Context(), "outer", func(ctx context.Context, _ *Hold) error {
		return r.client.Do(ctx, "inner", fn, inner)
	}, outer)
}

func TestInnerHoldCanEndWhileTheOuterIsOverdue(t *testing.T) {
	racingTimers(t, func(r *rig) {
		r.is(r.nest(TTL(time.Second), nil, func(context.Context, *Hold) error {
			time.Sleep(usableTTL)
			return nil
		}), ErrLost)
	})
}

func TestInnerContextReadsTheOuterHoldsClock(t *testing.T) {
	racingTimers(t, func(r *rig) {
		r.is(r.nest(TTL(time.Second), nil, func(ctx context.Context, _ *Hold) error {
			time.Sleep(usableTTL)
			r.is(context.Cause(ctx), ErrLost)
			return nil
		}), ErrLost)
	})
}

func TestHoldContextHasTheCallersValuesButNotItsDeadline(t *testing.T) {
	type key struct{}
	simulate(t, func(r *rig) {
		h, err := r.client.Lock(context.WithValue(r.within(time.Second), key{}, "v"), job)
		r.is(err, nil)
		r.pass(time.Minute)
		r.live(h)
		equal(r, "value", h.Context().Value(key{}), "v")
	})
}

func TestDoKeepsTheLockUntilCancelledWorkReturns(t *testing.T) {
	simulate(t, func(r *rig) {
		err := r.client.Do(r.within(time.Second), job, func(ctx context.Context, _ *Hold) error {
			<-ctx.Done()
			r.at(time.Second)
			r.is(errorOf(r.rival.Lock(r.Context(), job, Wait(time.Minute))), ErrBusy)
			return ctx.Err()
		})
		equal(r, "error", err, context.DeadlineExceeded)
		equal(r, "claims", r.claims(), 0)
	})
}

func TestDoReportsBothTheWorksErrorAndTheLoss(t *testing.T) {
	simulate(t, func(r *rig) {
		r.is(r.client.Do(r.Context(), job, func(ctx context.Context, _ *Hold) error {
			r.link.Set(faulty.Refuse)
			<-ctx.Done()
			return ctx.Err()
		}), context.Canceled, ErrLost)
	})
}

func TestOnlyALiveHoldOfTheSameClientIsADeadlock(t *testing.T) {
	simulate(t, func(r *rig) {
		h := r.lock(r.client)
		ctx := context.WithoutCancel(h.Context())
		r.is(errorOf(r.client.Lock(ctx, job)), ErrDeadlock)
		r.is(errorOf(r.rival.TryLock(ctx, job)), ErrBusy)
		r.is(h.Unlock(ctx), nil)
		r.is(errorOf(r.client.Lock(ctx, job)), nil)
	})
}

func TestRequestThatFailsUnderAnOverdueHoldReturns(t *testing.T) {
	racingTimers(t, func(r *rig) {
		other := r.lock(r.client)
		r.link.Once(faulty.Acquire, func(ctx context.Context, request faulty.Request) error { return request.Send(ctx) })
		r.link.Once(faulty.Acquire, func(context.Context, faulty.Request) error {
			time.Sleep(usableTTL)
			return ErrUnsupported
		})
		r.is(r.nest(TTL(time.Second), nil, nil), ErrUnsupported, ErrLost)
		r.is(other.Unlock(r.Context()), nil)
	})
}

// A blockingContext hangs whoever asks it for a value, once it is armed.
type blockingContext struct {
	context.Context
	armed *atomic.Bool
	freed chan struct{}
}

func (ctx blockingContext) Value(key any) any {
	if ctx.armed.Load() {
		<-ctx.freed
	}
	return ctx.Context.Value(key)
}

// Ending a context asks its parent, so the first hold blocks the goroutine of Close.
func TestContextEndsOnTimeThoughTheClientIsStuck(t *testing.T) {
	simulate(t, func(r *rig) {
		parent := blockingContext{r.Context(), new(atomic.Bool), make(chan struct{})}
		defer close(parent.freed)
		for i := range 100 { // Close takes them in no order
			go func() {
				_ = r.client.Do(parent, fmt.Sprint(i), func(context.Context, *Hold) error { <-parent.freed; return nil })
			}()
		}
		work, cancel := context.WithCancel(r.lock(r.client).Context())
		defer cancel()
		r.pass(0)
		parent.armed.Store(true)
		go r.client.Close()
		r.pass(usable)
		equal(r, "ended", work.Err() != nil, true)
	})
}
