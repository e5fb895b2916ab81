package drivertest

import (
	"context"
	"strings"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/faulty"
)

var releaseTests = []func(*env){
	resumedLeaseIsRenewed,
	closeEndsContextsAndFreesNoLock,
	unlockIsRepeatableAndIgnoresCancellation,
	unlockSurvivesALostReply,
	failedUnlockCanBeRepeated,
	doUnlocksAfterAPanic,
	tokenUnlocksFromAnotherProcess,
	wrongTokenTouchesNothing,
	resumedTTLKeepsItsDeadline,
}

func unlockIsRepeatableAndIgnoresCancellation(e *env) {
	c := e.client()
	ctx, cancel := context.WithCancel(e.Context())
	old, err := c.Lock(ctx, name)
	cancel()
	e.ok(err)
	e.ok(old.Unlock(ctx))
	e.endedWith(old, context.Canceled)
	h := e.take(e.client())
	e.unlock(old)
	e.busy(c)
	e.unlock(h)
}

func unlockSurvivesALostReply(e *env) {
	c, link := e.linked()
	old := e.take(c)
	w := e.queue(e.client())
	link.Once(faulty.Release, faulty.LoseReply)
	e.unlock(old)
	e.unlock(e.granted(w))
}

func failedUnlockCanBeRepeated(e *env) {
	c, link := e.linked()
	h := e.take(c)
	link.Set(faulty.Refuse)
	e.is(h.Unlock(e.Context()), baton.ErrUnavailable)
	_, err := c.TryLock(e.Context(), name)
	e.is(err, baton.ErrUnavailable)
	link.Set(nil)
	e.unlock(h)
	e.take(e.client())
}

func doUnlocksAfterAPanic(e *env) {
	c := e.client()
	defer func() {
		if got := recover(); got != "boom" {
			e.Fatalf("recovered %v, want the function's panic", got)
		}
		e.take(c)
	}()
	e.ok(c.Do(e.Context(), name, func(context.Context, *baton.Hold) error { panic("boom") }))
}

func tokenUnlocksFromAnotherProcess(e *env) {
	b := e.client()
	e.eachMode(func(mode baton.Option) {
		a := e.client()
		token := e.take(a, mode, baton.TTL(time.Minute)).Token()
		e.ok(a.Close())
		e.busy(b)
		e.ok(b.Unlock(e.Context(), name, token))
		e.is(b.Unlock(e.Context(), name, token), baton.ErrNotHeld)
		e.unlock(e.take(b))
	})
}

func wrongTokenTouchesNothing(e *env) {
	a, b := e.client(), e.client()
	h := e.take(a)
	other, err := a.Lock(e.Context(), "other")
	e.ok(err)
	for _, c := range []*baton.Client{a, b} {
		for _, token := range []string{other.Token(), strings.Repeat("A", len(h.Token()))} {
			e.is(c.Unlock(e.Context(), name, token), baton.ErrNotHeld)
			_, err := c.Resume(e.Context(), name, token)
			e.is(err, baton.ErrNotHeld)
		}
	}
	e.unlock(h, other)
}

func (e *env) resume(c *baton.Client, old *baton.Hold) *baton.Hold {
	e.Helper()
	h, err := c.Resume(e.Context(), name, old.Token())
	e.ok(err)
	if h.Fence() != old.Fence() || h.Token() != old.Token() {
		e.Fatalf("Resume changed the token or the fence (%d, was %d)", h.Fence(), old.Fence())
	}
	return h
}

func resumedTTLKeepsItsDeadline(e *env) {
	a, b := e.client(), e.client()
	old := e.take(a, baton.TTL(time.Minute))
	taken := time.Now()
	e.ok(a.Close())
	time.Sleep(moment)
	h := e.resume(b, old)
	if left := h.Deadline().Sub(taken); left > time.Minute || left < time.Minute-patience {
		e.Fatalf("a TTL of a minute, resumed, ends after %v", left)
	}
	e.leftAbout(b, time.Minute-moment)
	e.ok(h.Extend(e.Context(), time.Hour))
	e.leftAbout(b, time.Hour)
	e.unlock(h)
	e.take(b)
}

func resumedLeaseIsRenewed(e *env) {
	a, link := e.linked()
	b := e.client()
	h := e.resume(b, e.take(a, baton.Lease(e.lease)))
	link.Sever()
	time.Sleep(2 * e.lease)
	e.live(h)
	e.busy(b)
	e.unlock(h)
	e.take(b)
}

func closeEndsContextsAndFreesNoLock(e *env) {
	a, b := e.client(), e.client()
	h := e.take(a)
	w := e.queue(a)
	e.ok(a.Close())
	e.endedWith(h, baton.ErrClosed)
	e.is(e.result(w), baton.ErrClosed)
	_, err := a.TryLock(e.Context(), "other")
	e.is(err, baton.ErrClosed)
	e.busy(b)
	e.unlock(h)
	e.eventually(patience, "the closed client's waiter to leave", func() bool { return e.unused(b) })
	e.take(b)
}
