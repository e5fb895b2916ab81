package baton

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/faulty"
)

func whenSet(c *Client) Option {
	return When(func(ctx context.Context, _ *Hold) (bool, error) {
		data, err := c.Value(ctx, job)
		return data != nil, err
	})
}

func TestBroadcastWakesEveryWaiterAtOnce(t *testing.T) {
	simulate(t, func(r *rig) {
		var waiters sync.WaitGroup
		for range 100 {
			waiters.Go(func() {
				r.is(r.client.Do(r.Context(), job, func(context.Context, *Hold) error { return nil }, whenSet(r.client)), nil)
			})
		}
		r.pass(time.Second)
		equal(r, "claims", r.claims(), 0)
		reads := r.link.Calls(faulty.Value)
		r.pass(12 * time.Second)
		equal(r, "reads of waiters", r.link.Calls(faulty.Value)-reads, 1)
		h := r.lock(r.rival)
		r.is(errors.Join(h.SetValue(r.Context(), []byte("set"), time.Hour), h.Broadcast(r.Context()), h.Unlock(r.Context())), nil)
		waiters.Wait()
		r.at(13 * time.Second)
		equal(r, "watches", r.client.watches.Len(), 0)
	})
}

func TestWhenHeedsWaitAndItsContext(t *testing.T) {
	simulate(t, func(r *rig) {
		r.is(errorOf(r.client.Lock(r.Context(), job, whenSet(r.client), Wait(40*time.Second))), ErrBusy)
		r.at(40 * time.Second)
		r.is(errorOf(r.client.Lock(r.within(time.Second), job, whenSet(r.client))), ErrBusy, context.DeadlineExceeded)
		r.at(41 * time.Second)
		h := r.lock(r.client)
		r.is(errorOf(r.client.Lock(h.Context(), job, whenSet(r.client), Reentrant())), ErrDeadlock)
		r.live(h)
		r.is(errorOf(r.client.LockAll(r.Context(), []string{"a", "b"}, whenSet(r.client))), ErrInvalid)
		r.is(errorOf(r.client.Lock(r.Context(), "a", Per(time.Hour))), ErrInvalid)
	})
}

func TestCrashedRunCountsForItsPeriodOnly(t *testing.T) {
	simulate(t, func(r *rig) {
		nothing := func(context.Context, *Hold) error { return nil }
		ran, err := r.client.Once(r.Context(), job, func(ctx context.Context, _ *Hold) error {
			_, err := r.rival.Once(r.Context(), job, nothing, Per(time.Hour), Wait(0))
			r.is(err, ErrBusy)
			r.link.Sever()
			<-ctx.Done()
			return nil
		}, Per(time.Hour))
		r.is(err, ErrLost)
		equal(r, "ran", ran, true)

		_, err = r.rival.Once(r.Context(), job, nothing, Per(time.Hour))
		if made, ok := errors.AsType[*RunError](err); !ok || made.Run.Outcome != interrupted {
			r.Fatalf("got %v, want to hear of the crash", err)
		}
		r.pass(time.Hour)
		ran, err = r.rival.Once(r.Context(), job, nothing, Per(time.Hour))
		r.is(err, nil)
		equal(r, "ran in the next period", ran, true)
	})
}

func TestWatchSitsOutAnOutage(t *testing.T) {
	simulate(t, func(r *rig) {
		for info, err := range r.client.Watch(r.within(time.Minute), job) {
			if r.is(err, nil); len(info.Holders) > 0 {
				return
			}
			r.link.Set(faulty.Refuse)
			r.lock(r.rival)
			time.AfterFunc(20*time.Second, func() { r.link.Set(nil) })
		}
	})
}

func TestOutageAfterTheWorkOfOnceIsNoLoss(t *testing.T) {
	for _, length := range []time.Duration{3 * time.Second, time.Minute} { // the hold ends first, or the retries do
		simulate(t, func(r *rig) {
			ran, err := r.client.Once(r.Context(), job, func(context.Context, *Hold) error {
				r.link.Set(faulty.Refuse)
				return nil
			}, Lease(length))
			if r.is(err, ErrUnreleased); !ran || errors.Is(err, ErrLost) || !strings.Contains(err.Error(), faulty.ErrDown.Error()) {
				r.Errorf("ran %v, with %v", ran, err)
			}
		})
	}
}

func TestDoEndsWithItsContextThoughTheConditionUsedTheHolds(t *testing.T) {
	simulate(t, func(r *rig) {
		live := When(func(_ context.Context, h *Hold) (bool, error) { return true, h.Context().Err() })
		r.is(r.client.Do(r.within(time.Second), job, func(ctx context.Context, _ *Hold) error {
			r.pass(time.Minute)
			return ctx.Err()
		}, live), context.DeadlineExceeded)
	})
}

func TestArrivalsUnderOneHoldAllCount(t *testing.T) {
	simulate(t, func(r *rig) {
		h := r.lock(r.client)
		r.link.Set(faulty.DelayReply(ms))
		var workers sync.WaitGroup
		for _, id := range []string{"a", "b", "c"} {
			workers.Go(func() { r.is(r.client.Arrive(h.Context(), job, id), nil) })
		}
		workers.Wait()
		r.is(r.rival.Await(r.within(time.Minute), job, 3), nil)
	})
}
