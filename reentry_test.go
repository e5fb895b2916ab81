package baton

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/faulty"
)

func (r *rig) reenter(outer *Hold, mode Option) *Hold {
	r.Helper()
	h, err := r.client.Lock(outer.Context(), job, Reentrant(), mode)
	r.is(err, nil)
	return h
}

func TestReentryMakesNoStoreCall(t *testing.T) {
	simulate(t, func(r *rig) {
		outer := r.lock(r.client)
		var nesting sync.WaitGroup
		for range 20 {
			nesting.Go(func() {
				err := r.client.Do(outer.Context(), job, func(ctx context.Context, _ *Hold) error { return ctx.Err() }, Reentrant())
				if err != nil {
					r.Error(err)
				}
			})
		}
		nesting.Wait()
		inner := r.reenter(outer, Shared())
		r.is(outer.Unlock(r.Context()), nil)
		equal(r, "acquires, renewals and releases", [...]int{r.link.Calls(faulty.Acquire), r.link.Calls(faulty.Renew), r.link.Calls(faulty.Release)}, [...]int{1, 0, 0})

		r.pass(time.Minute)
		r.live(inner)
		r.is(outer.Extend(r.Context(), time.Hour), ErrNotHeld)
		r.is(inner.Unlock(r.Context()), nil)
		equal(r, "claims", r.claims(), 0)
		r.forgotten(r.client)
	})
}

func TestReentryThatWouldWaitForItselfFailsAtOnce(t *testing.T) {
	for _, modes := range [][2]Option{
		{Shared(), nil}, {Shared(), Permits(1, 3)},
		{Permits(1, 3), nil}, {Permits(1, 3), Permits(2, 3)}, {Permits(1, 3), Permits(1, 4)},
	} {
		simulate(t, func(r *rig) {
			outer := r.lock(r.client, modes[0])
			r.is(errorOf(r.client.Lock(outer.Context(), job, Reentrant(), modes[1], Wait(time.Second))), ErrDeadlock)
			r.at(0)
		})
	}
}

func TestDowngradeIsRefusedWhileAnotherHoldWrites(t *testing.T) {
	simulate(t, func(r *rig) {
		outer := r.lock(r.client)
		inner := r.reenter(outer, nil)
		r.is(inner.Downgrade(r.Context()), ErrDeadlock)
		r.is(outer.Downgrade(r.Context()), ErrDeadlock)
		equal(r, "downgrades", r.link.Calls(faulty.Downgrade), 0)
		r.is(inner.Unlock(r.Context()), nil)
		r.is(inner.Downgrade(r.Context()), ErrNotHeld)
		r.is(outer.Downgrade(r.Context()), nil)
	})
}

func TestDowngradeOfPermitsIsInvalid(t *testing.T) {
	simulate(t, func(r *rig) {
		r.is(r.lock(r.client, Permits(1, 2)).Downgrade(r.Context()), ErrInvalid)
	})
}

func TestDowngradeOvertakenByUnlockIsNoLoss(t *testing.T) {
	simulate(t, func(r *rig) {
		h := r.lock(r.client)
		r.link.Once(faulty.Downgrade, func(ctx context.Context, req faulty.Request) error {
			r.is(h.Unlock(ctx), nil)
			return req.Send(ctx)
		})
		r.is(h.Downgrade(r.Context()), ErrNotHeld)
	})
}

func TestDowngradeAnsweredAfterTheDeadlineIsALoss(t *testing.T) {
	simulate(t, func(r *rig) {
		h := r.lock(r.client, TTL(time.Second))
		r.link.Once(faulty.Downgrade, faulty.DelayReply(2*time.Second))
		r.is(h.Downgrade(r.Context()), ErrLost)
	})
}
