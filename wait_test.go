package baton

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/acquire"
	"github.com/batonlock/baton/internal/faulty"
)

// A refusal is on its way back when the lock is released and word of that comes.
func TestNotificationDuringARequestReachesEveryWaitingReader(t *testing.T) {
	for _, inLine := range []int{0, 3} {
		simulate(t, func(r *rig) {
			writer := r.lock(r.rival)
			r.link.Deafen()
			var readers []func() (*Hold, error)
			for range inLine {
				readers = append(readers, r.queue(r.within(time.Hour), Shared()))
			}
			r.link.Set(faulty.DelayReply(10 * ms))
			if inLine == 0 {
				readers = append(readers, r.queue(r.within(time.Hour), Shared()))
			} else {
				r.link.Listener().CheckName(job)
			}
			r.pass(ms)
			r.link.Set(nil)
			r.is(writer.Unlock(r.Context()), nil)
			r.link.Listener().CheckName(job)
			for _, reader := range readers {
				r.granted(reader)
			}
			r.at(10 * ms)
		})
	}
}

func TestWaitBoundsTheWholeCallButGivesTheFirstRequestASecond(t *testing.T) {
	for wait, want := range map[time.Duration]time.Duration{100 * ms: time.Second, 2 * time.Second: 2 * time.Second} {
		for _, names := range [][]string{{job}, pair} {
			simulate(t, func(r *rig) {
				r.link.Set(faulty.Swallow(time.Minute))
				_, err := r.client.LockAll(r.Context(), names, Wait(wait))
				r.is(err, ErrUnavailable)
				equal(r, "blames a context", errors.Is(err, context.DeadlineExceeded), false)
				r.is(r.client.Close(), nil)
				r.at(want + 2*acquire.CleanUpWait)
			})
		}
	}
	simulate(t, func(r *rig) {
		r.link.Set(faulty.DelayReply(900 * ms))
		r.lock(r.client, Wait(1))
	})
}

func TestCallerThatWasAnsweredWaitsThroughAnyFaultThatTimeCanCure(t *testing.T) {
	for name, failures := range map[string][]error{
		"unsafe": {ErrUnsafe}, "id refused, then down": {ErrLost, faulty.ErrDown}, "id refused, then unsafe": {ErrLost, ErrUnsafe},
	} {
		for _, names := range [][]string{{job}, pair} {
			simulate(t, func(r *rig) {
				r.lock(r.rival, TTL(time.Minute))
				time.AfterFunc(time.Second, func() {
					r.link.Once(faulty.Acquire, failWith(failures[0]))
					r.link.Set(failWith(failures[len(failures)-1]))
				})
				time.AfterFunc(10*time.Minute, func() { r.link.Set(nil) })
				_, err := r.client.LockAll(r.Context(), names)
				if late := time.Since(r.start) - 10*time.Minute; err != nil || late > 2*time.Second {
					r.Errorf("%s: got %v, %v after the fault", name, err, late)
				}
			})
		}
	}
}

func TestWaitThatEndsInAFaultNamesIt(t *testing.T) {
	simulate(t, func(r *rig) {
		r.lock(r.rival)
		result := r.queue(r.Context(), Wait(time.Minute))
		r.link.Set(failWith(ErrUnsafe))
		r.is(errorOf(result()), ErrUnsafe)
		r.at(time.Minute)
	})
}

func TestStoreThatRefusesEveryIDDoesNotSpinATry(t *testing.T) {
	simulate(t, func(r *rig) {
		r.link.Set(failWith(ErrLost))
		r.is(errorOf(r.client.TryLock(r.Context(), job)), ErrUnavailable)
	})
}
