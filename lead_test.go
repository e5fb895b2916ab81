package baton

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/faulty"
	"github.com/batonlock/baton/internal/resend"
)

func serve(ctx context.Context, _ *Hold) error {
	<-ctx.Done()
	return nil
}

func TestLeadBacksOffWhileTheStoreIsDown(t *testing.T) {
	simulate(t, func(r *rig) {
		stands := map[string]bool{}
		r.link.Set(func(_ context.Context, req faulty.Request) error {
			if req.Op == faulty.Acquire {
				stands[req.Claim.ID] = true
			}
			return faulty.ErrDown
		})
		const outage = 10 * time.Minute
		time.AfterFunc(outage, func() { r.link.Set(nil) })
		r.is(r.client.Lead(r.Context(), job, func(context.Context, *Hold) error { return nil }), nil)
		if most := int(outage/(maxBackOff/2)) + 10; len(stands) > most {
			r.Errorf("it stood %d times, want at most %d", len(stands), most)
		}
		if late := time.Since(r.start) - outage; late < 0 || late > maxBackOff {
			r.Errorf("it led %v after the store was back", late)
		}
	})
}

func TestLeadStandsAgainOnlyOnceTheFunctionHasReturned(t *testing.T) {
	simulate(t, func(r *rig) {
		done := errors.New("done")
		var term int64
		err := r.client.Lead(r.Context(), job, func(ctx context.Context, h *Hold) error {
			if term != 0 {
				equal(r, "a higher term", h.Fence() > term, true)
				equal(r, "after the first term", time.Since(r.start) > usable+time.Minute, true)
				return done
			}
			term = h.Fence()
			r.link.Set(faulty.Refuse)
			r.lostAt(h, usable)
			r.link.Set(nil)
			r.pass(time.Minute)
			return ctx.Err()
		})
		equal(r, "result", err, done)
		equal(r, "claims", r.claims(), 0)
	})
}

func TestCloseEndsLead(t *testing.T) {
	for _, before := range []func(*rig){
		func(*rig) {},
		func(r *rig) { r.lock(r.rival) },
		func(r *rig) { r.link.Set(faulty.Refuse) },
	} {
		simulate(t, func(r *rig) {
			before(r)
			time.AfterFunc(time.Minute, func() { _ = r.client.Close() })
			r.is(r.client.Lead(r.Context(), job, serve), ErrClosed)
			equal(r, "prompt", time.Since(r.start) <= time.Minute+resend.Limit, true)
		})
	}
}

func TestLeadReturnsWhatWaitingDoesNotCure(t *testing.T) {
	simulate(t, func(r *rig) {
		r.is(r.client.Lead(r.Context(), "", serve), ErrInvalid)
		r.link.Once(faulty.Acquire, func(context.Context, faulty.Request) error { return ErrUnsafe })
		r.is(r.client.Lead(r.within(time.Hour), job, serve), ErrUnsafe)
		r.is(r.client.Lead(r.within(time.Hour), job, func(context.Context, *Hold) error { return ErrUnavailable }), ErrUnavailable)
		r.at(0)
	})
}

func TestLeaderAndStandbyOutlastAStoreThatTurnsUnsafe(t *testing.T) {
	simulate(t, func(r *rig) {
		ctx, results := r.within(time.Hour), make(chan error, 2)
		for range cap(results) {
			go func() { results <- r.client.Lead(ctx, job, serve) }()
		}
		r.pass(time.Second)
		r.link.Set(failWith(ErrUnsafe))
		r.pass(10 * time.Minute)
		equal(r, "claims in the fault", r.claims(), 0)
		r.link.Set(nil)
		r.pass(maxBackOff)
		equal(r, "candidates that have left", len(results), 0)
		equal(r, "claims", r.claims(), 2)
		<-ctx.Done()
	})
}
