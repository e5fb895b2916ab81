package baton

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/faulty"
)

// stall lets d go by as for a stopped process, whose timers have not fired yet.
func (r *rig) stall(d time.Duration) {
	r.client.mu.Lock()
	r.client.schedule.stop()
	r.client.mu.Unlock()
	r.pass(d)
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
		simulate(t, func(r *rig) {
			ctx := r.lock(r.client).Context()
			r.stall(usable - 1)
			equal(r, name+" before the deadline", ended(ctx), false)
			r.pass(1)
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
	simulate(t, func(r *rig) {
		r.is(r.nest(nil, nil, func(context.Context, *Hold) error {
			r.stall(time.Minute)
			return nil
		}), ErrLost)
	})
}

func TestInnerContextReadsTheOuterHoldsClock(t *testing.T) {
	simulate(t, func(r *rig) {
		r.is(r.nest(Lease(time.Second), nil, func(ctx context.Context, _ *Hold) error {
			r.stall(time.Second)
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
	simulate(t, func(r *rig) {
		other := r.lock(r.client)
		r.link.Once(faulty.Acquire, func(ctx context.Context, request faulty.Request) error { return request.Send(ctx) })
		r.link.Once(faulty.Acquire, func(context.Context, faulty.Request) error {
			r.stall(time.Second)
			return ErrUnsupported
		})
		r.is(r.nest(TTL(time.Second), nil, nil), ErrUnsupported, ErrLost)
		r.is(other.Unlock(r.Context()), nil)
	})
}
