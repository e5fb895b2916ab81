package baton

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/faulty"
	"github.com/batonlock/baton/internal/lease"
	"github.com/batonlock/baton/internal/resend"
)

func TestLossComesAtTheDeadlineWhateverTheLinkDoes(t *testing.T) {
	for name, fault := range map[string]faulty.Fault{
		"refused": faulty.Refuse, "hung": faulty.Swallow(time.Minute),
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				h := r.lock(r.client)
				r.pass(5 * time.Second) // renewed at 4.5 s
				r.link.Set(fault)
				r.lostAt(h, 4500*ms+usable)
				r.lock(r.rival)
				r.at(19500 * ms)
				r.is(h.Unlock(r.Context()), ErrLost)
				if took := time.Since(r.start) - 19500*ms; took > resend.Limit {
					r.Fatalf("Unlock of a lost hold took %v", took)
				}
			})
		})
	}
}

func TestDeadlineCountsFromWhenTheRequestWasSent(t *testing.T) {
	simulate(t, func(r *rig) {
		r.link.Once(faulty.Acquire, faulty.DelayReply(2*time.Second))
		h := r.lock(r.client)
		r.link.Set(faulty.Refuse)
		r.lostAt(h, 14850*ms)
	})
	simulate(t, func(r *rig) {
		h := r.lock(r.client)
		r.link.Once(faulty.Renew, faulty.DelayReply(2*time.Second))
		r.link.Set(faulty.Refuse)
		r.lostAt(h, 4500*ms+14850*ms)
	})
}

func TestLateRenewalDoesNotReviveALostHold(t *testing.T) {
	simulate(t, func(r *rig) {
		h := r.lock(r.client)
		r.link.Once(faulty.Renew, faulty.DelayReply(11*time.Second))
		r.link.Set(faulty.Refuse)
		r.lostAt(h, usable)
		r.link.Set(nil)
		r.lock(r.rival)
		r.at(19500 * ms)
		r.is(h.Extend(r.Context(), time.Minute), ErrLost)
	})
}

func TestGrantThatComesAfterItsLeaseIsNoHold(t *testing.T) {
	simulate(t, func(r *rig) {
		r.link.Set(faulty.DelayReply(2 * time.Second))
		r.is(errorOf(r.client.Lock(r.Context(), job, Lease(time.Second))), ErrUnavailable)
	})
}

func TestGraceEndsTheContextThatLongBeforeTheDeadline(t *testing.T) {
	simulate(t, func(r *rig) {
		h := r.lock(r.client, Grace(5*time.Second))
		r.link.Set(faulty.Refuse)
		r.lostAt(h, usable-5*time.Second)
		equal(r, "time to stop in", time.Until(h.Deadline()), 5*time.Second)
	})
}

func TestHoldAtMostIsExact(t *testing.T) {
	for _, most := range []time.Duration{50 * ms, time.Second, 15 * time.Second, time.Minute} {
		for _, grace := range []time.Duration{0, 20 * ms} {
			simulate(t, func(r *rig) {
				h := r.lock(r.client, HoldAtMost(most), Grace(grace))
				r.lostAt(h, most-grace)
				r.lock(r.rival)
				if late := time.Since(r.start) - most; late <= 0 || late > lease.Margin(2*most) {
					r.Fatalf("the lock passed on %v after a maximum of %v", late, most)
				}
				r.is(h.Unlock(r.Context()), lease.ErrMaximum)
			})
		}
	}
}

func TestTTLHoldKeepsItsMarginToTheEnd(t *testing.T) {
	simulate(t, func(r *rig) {
		h := r.lock(r.client, TTL(time.Second))
		r.pass(960 * ms)
		r.link.Listener().CheckAll()
		r.lostAt(h, 970*ms)
		r.is(h.Unlock(r.Context()), lease.ErrExpired)
	})
}

func TestOutageOfUnderHalfTheLeaseLosesNothing(t *testing.T) {
	for _, lease := range []time.Duration{time.Second, 3 * time.Second, 15 * time.Second, time.Minute} {
		for _, grace := range []time.Duration{0, lease / 3} {
			t.Run(fmt.Sprintf("lease %v grace %v", lease, grace), func(t *testing.T) {
				for _, fault := range []faulty.Fault{faulty.Refuse, faulty.Swallow(lease / 2)} {
					for begin := lease/100 - 1; begin < lease/3; begin += lease / 100 {
						simulate(t, func(r *rig) {
							h := r.lock(r.client, Lease(lease), Grace(grace))
							r.pass(begin)
							r.link.Set(fault)
							r.pass(lease/2 - 1)
							r.link.Set(nil)
							r.pass(lease)
							r.is(h.Unlock(r.Context()), nil)
						})
					}
				}
			})
		}
	}
}

func TestRenewalInFlightDoesNotAnswerALaterCheck(t *testing.T) {
	simulate(t, func(r *rig) {
		h := r.lock(r.client)
		r.link.Once(faulty.Renew, faulty.DelayReply(200*ms))
		r.link.Once(faulty.Renew, faulty.Refuse)
		r.pass(4600 * ms)
		r.is(errorOf(r.rival.ForceUnlock(r.Context(), job)), nil)
		r.lostAt(h, 4600*ms+lease.RetryInterval(driver.DefaultLease))
	})
}

func TestManyHoldsShareOneSchedulerAndFewRequests(t *testing.T) {
	simulate(t, func(r *rig) {
		before := runtime.NumGoroutine()
		var holds []*Hold
		for i := range 4 * lease.MaxBatch {
			h, err := r.client.Lock(r.Context(), fmt.Sprint(i))
			r.is(err, nil)
			r.live(h)
			holds = append(holds, h)
		}
		r.pass(20 * time.Second)
		if extra := runtime.NumGoroutine() - before; extra > 4 {
			r.Fatalf("%d holds keep %d goroutines", len(holds), extra)
		}
		for _, h := range holds {
			r.is(h.Unlock(r.Context()), nil)
		}
		r.pass(time.Minute)
		equal(r, "renewal requests", r.link.Calls(faulty.Renew), 4*4)
		equal(r, "probes", r.link.Calls(faulty.Probe), 40)
		r.forgotten(r.client)
	})
}

func TestLogHasLossesAndFailedRenewalsButNoToken(t *testing.T) {
	var log bytes.Buffer
	simulate(t, func(r *rig) {
		r.is(r.lock(r.client).Unlock(r.Context()), nil)
		r.lostAt(r.lock(r.client, TTL(time.Second)), 970*ms)
		r.pass(30 * ms)
		equal(r, "log of ordinary use", log.String(), "")

		h := r.lock(r.client)
		r.link.Set(func(context.Context, faulty.Request) error { return ErrUnsafe })
		r.pass(time.Minute)
		for text, want := range map[string]bool{`hold lost" name=job`: true, `renewal failed" error="store unsafe`: true, h.Token(): false} {
			equal(r, text+" in "+log.String(), strings.Contains(log.String(), text), want)
		}
	}, WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
}
