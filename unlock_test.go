package baton

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/faulty"
	"github.com/batonlock/baton/internal/release"
	"github.com/batonlock/baton/internal/resend"
)

// nextLeave returns the place where the next release's terms will be put.
func (r *rig) nextLeave() *driver.Leave {
	var how driver.Leave
	r.link.Once(faulty.Release, func(ctx context.Context, req faulty.Request) error {
		how = req.Leave
		return req.Send(ctx)
	})
	return &how
}

func TestReleaseIsUnsureOnlyIfARequestMayBeOnItsWay(t *testing.T) {
	for name, c := range map[string]struct {
		op    faulty.Op
		fault faulty.Fault
		after time.Duration
		want  bool
	}{
		"all answered":         {faulty.Acquire, faulty.DelayReply(0), 5 * time.Second, false},
		"acquire resent":       {faulty.Acquire, faulty.Refuse, 0, true},
		"renewal failed":       {faulty.Renew, faulty.Refuse, 6 * time.Second, true},
		"renewal is in flight": {faulty.Renew, faulty.Swallow(time.Minute), 5 * time.Second, true},
	} {
		simulate(t, func(r *rig) {
			r.link.Once(c.op, c.fault)
			h := r.lock(r.client)
			r.pass(c.after)
			how := r.nextLeave()
			r.is(h.Unlock(r.Context()), nil)
			equal(r, name, *how, driver.Leave{Unsure: c.want})
		})
	}
}

func TestAcquireOfUnknownOutcomeIsTakenBack(t *testing.T) {
	simulate(t, func(r *rig) {
		r.link.Once(faulty.Acquire, faulty.DelayReply(time.Second))
		how := r.nextLeave()
		r.is(errorOf(r.client.TryLock(r.within(ms), job)), context.DeadlineExceeded)
		equal(r, "claims", r.claims(), 0)
		equal(r, "release", *how, driver.Leave{Unused: true, Unsure: true})
	})
}

func TestCleanUpGoesOnUntilTheStoreIsBack(t *testing.T) {
	for name, fail := range map[string]func(*rig) error{
		"acquire": func(r *rig) error {
			r.link.Once(faulty.Acquire, faulty.LoseReply)
			r.link.Set(faulty.Refuse)
			return errorOf(r.client.Lock(r.Context(), job, TTL(time.Hour)))
		},
		"unlock": func(r *rig) error {
			h := r.lock(r.client, TTL(time.Hour))
			r.link.Set(faulty.Refuse)
			return h.Unlock(r.Context())
		},
	} {
		simulate(t, func(r *rig) {
			r.is(fail(r), ErrUnavailable)
			r.pass(10 * time.Second)
			equal(r, name+": claims in the outage", r.claims(), 1)
			r.link.Set(nil)
			r.pass(resend.OutagePoll)
			equal(r, name+": claims after it", r.claims(), 0)
			r.forgotten(r.client)
		})
	}
}

func TestLongOutageCostsOneGoroutineAndNoLastingMemory(t *testing.T) {
	simulate(t, func(r *rig) {
		before := runtime.NumGoroutine()
		r.link.Set(faulty.Refuse)
		for i := range 100 {
			r.is(errorOf(r.client.TryLock(r.within(ms), fmt.Sprint(i))), ErrUnavailable)
		}
		r.pass(time.Second)
		if extra := runtime.NumGoroutine() - before; extra > 4 {
			r.Fatalf("the clean-up keeps %d goroutines", extra)
		}
		r.pass(driver.DefaultLease)
		r.forgotten(r.client)
	})
}

func TestSwallowedUnlockReturnsAndStopsRenewing(t *testing.T) {
	simulate(t, func(r *rig) {
		h := r.lock(r.client)
		r.link.Set(faulty.Swallow(3 * time.Second))
		r.is(h.Unlock(r.Context()), ErrUnavailable)
		r.at(6 * time.Second)
		r.lock(r.rival)
		r.at(driver.DefaultLease)
		equal(r, "renewals", r.link.Calls(faulty.Renew), 0)
		r.link.Set(nil)
		r.is(h.Unlock(r.Context()), nil) // it held until it was unlocked
	})
}

func TestUnlockAfterCloseReportsALeaseThatRanOut(t *testing.T) {
	simulate(t, func(r *rig) {
		h := r.lock(r.client)
		r.is(r.client.Close(), nil)
		r.lock(r.rival)
		r.at(driver.DefaultLease)
		r.is(h.Unlock(r.Context()), ErrLost)
		equal(r, "claims", r.claims(), 1)
	})
}

func TestOwnTokenReachesTheHoldItself(t *testing.T) {
	simulate(t, func(r *rig) {
		h := r.lock(r.client)
		again, err := r.client.Resume(r.Context(), job, h.Token())
		r.is(err, nil)
		equal(r, "hold", again, h)
		r.is(r.client.Unlock(r.Context(), job, h.Token()), nil)
		r.is(h.Context().Err(), context.Canceled)
		r.is(h.Unlock(r.Context()), nil)
	})
}

func TestUnlockOfALostHoldEndsItsResumption(t *testing.T) {
	simulate(t, func(r *rig) {
		old := r.lock(r.client, Grace(5*time.Second))
		r.link.Set(faulty.Refuse)
		<-old.Context().Done()
		r.link.Set(nil)
		h, err := r.client.Resume(r.Context(), job, old.Token())
		r.is(err, nil)
		r.is(old.Unlock(r.Context()), ErrLost)
		r.lock(r.rival)
		r.is(context.Cause(h.Context()), ErrLost)
	})
}

func TestClosedClientRefusesEveryCall(t *testing.T) {
	simulate(t, func(r *rig) {
		c, ctx, h := r.client, r.Context(), r.lock(r.client)
		r.is(c.Close(), nil)
		errs := []error{
			errorOf(c.Lock(ctx, job)), errorOf(c.Inspect(ctx, job)), errorOf(c.ForceUnlock(ctx, job)),
			errorOf(c.Resume(ctx, job, h.Token())), c.Unlock(ctx, job, h.Token()), h.Extend(ctx, time.Hour),
		}
		for _, err := range c.List(ctx, "") {
			errs = append(errs, err)
		}
		equal(r, "errors", len(errs), 7)
		for _, err := range errs {
			r.is(err, ErrClosed)
		}
	})
}

// endings is an observer that passes on how each hold ended.
type endings chan error

func (e endings) Waiting(context.Context, string, string) Observation { return e }
func (endings) RenewalFailed(error)                                   {}
func (endings) Failed(error)                                          {}
func (endings) Held(int64) context.Context                            { return context.Background() }
func (e endings) Ended(cause error)                                   { e <- cause }

func TestObserverHearsOnceOfALossThatUnlockFinds(t *testing.T) {
	ended := make(endings, 2)
	simulate(t, func(r *rig) {
		h, err := r.client.Lock(r.Context(), job)
		r.is(err, nil)
		r.link.Deafen()
		r.is(r.rival.Unlock(r.Context(), job, h.Token()), nil)
		r.is(h.Unlock(r.Context()), ErrLost)
		r.is(h.Unlock(r.Context()), ErrLost)
		equal(r, "reports", len(ended), 1)
		r.is(<-ended, ErrLost)
	}, WithObserver(ended))
}

// failOn fails every request for name.
func failOn(name string) faulty.Fault {
	return func(ctx context.Context, request faulty.Request) error {
		if request.Claim.Name == name {
			return faulty.ErrDown
		}
		return request.Send(ctx)
	}
}

func TestReleaseIsRetriedWhileAnothersShardStaysDown(t *testing.T) {
	simulate(t, func(r *rig) {
		first, err := r.client.Lock(r.Context(), "first", TTL(time.Hour))
		r.is(err, nil)
		second := r.lock(r.client, TTL(time.Hour))
		r.link.Set(faulty.Refuse)
		r.is(first.Unlock(r.Context()), ErrUnreleased)
		r.is(second.Unlock(r.Context()), ErrUnreleased)
		r.link.Set(failOn("first"))
		r.pass(release.Interval)
		equal(r, "claims", r.claims(), 0)
	})
}

func TestReleaseIsRetriedUntilTheRealDeadline(t *testing.T) {
	for name, extension := range map[string]faulty.Fault{"answered": nil, "unanswered": faulty.LoseReply} {
		simulate(t, func(r *rig) {
			h := r.lock(r.client, TTL(10*time.Second))
			r.link.Set(extension)
			equal(r, name+": extended", h.Extend(r.Context(), time.Hour) == nil, extension == nil)
			r.link.Set(faulty.Refuse)
			r.is(h.Unlock(r.Context()), ErrUnreleased)
			r.pass(59 * time.Minute)
			r.link.Set(nil)
			r.pass(release.Interval)
			equal(r, name+": claims", r.claims(), 0)
		})
	}
}

func TestFailedReleaseDoesNotPassForWorkThatNeverRan(t *testing.T) {
	for _, failure := range []error{faulty.ErrDown, ErrUnsafe, errDenied} {
		simulate(t, func(r *rig) {
			work := func(context.Context, *Hold) error {
				r.link.Set(func(context.Context, faulty.Request) error { return failure })
				return nil
			}
			r.is(r.client.Do(r.Context(), job, work, TTL(time.Hour)), ErrUnreleased, ErrUnavailable, failure)
			err := r.client.Do(r.Context(), "other", work)
			r.is(err, failure)
			equal(r, "unreleased without a hold", errors.Is(err, ErrUnreleased), false)
			r.link.Set(nil)
			r.pass(release.Interval)
			equal(r, "claims", r.claims(), 0)
		})
	}
}

func TestUnlockByTokenIsRetriedAndBarsAResume(t *testing.T) {
	simulate(t, func(r *rig) {
		token := r.lock(r.rival, TTL(time.Hour)).Token()
		r.link.Set(faulty.Refuse)
		r.is(r.client.Unlock(r.Context(), job, token), ErrUnavailable)
		r.pass(time.Minute)
		r.link.Set(nil)
		r.is(errorOf(r.client.Resume(r.Context(), job, token)), ErrNotHeld)
		r.pass(release.Interval)
		equal(r, "claims", r.claims(), 0)
		r.forgotten(r.client)
	})
}

func TestRequestThatWasNeverSentNeedsNoCleanUp(t *testing.T) {
	simulate(t, func(r *rig) {
		r.link.Set(failWith(driver.ErrNotSent))
		r.is(errorOf(r.client.Lock(r.Context(), job)), ErrUnavailable)
		equal(r, "releases", r.link.Calls(faulty.Release), 0)
	})
}

func TestHungStoreCostsGoroutinesOnlyForTheCallers(t *testing.T) {
	simulate(t, func(r *rig) {
		const callers = 200
		before, ctx := runtime.NumGoroutine(), r.within(2*time.Second)
		r.link.Set(faulty.Swallow(3 * time.Second))
		for range callers {
			go func() {
				for ctx.Err() == nil {
					brief, cancel := context.WithTimeout(ctx, 20*ms)
					_, _ = r.client.TryLock(brief, job)
					cancel()
				}
			}()
		}
		r.pass(2*time.Second - ms)
		if extra := runtime.NumGoroutine() - before; extra > 2*callers {
			r.Fatalf("%d callers keep %d goroutines", callers, extra)
		}
	})
}
