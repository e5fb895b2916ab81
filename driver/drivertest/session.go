package drivertest

import (
	"crypto/rand"
	"errors"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
)

var sessionTests = []func(*env){
	acquireIsIdempotent,
	queueingIsIdempotent,
	releaseAndRevokeAreIdempotent,
	renewAnswersEachClaimAndRevivesNone,
	lateRequestsCannotUndoAnUnsureRelease,
	downgradeKeepsTheFenceAndAdmitsReaders,
}

type deafListener struct{}

func (deafListener) Granted(string, int64, time.Duration) {}
func (deafListener) Check(string)                         {}
func (deafListener) CheckAll()                            {}
func (deafListener) CheckName(string)                     {}

func (e *env) session() driver.Session {
	s := e.store.Open(deafListener{})
	e.Cleanup(func() { e.ok(s.Close()) })
	return s
}

func (*env) claim() driver.Claim {
	return driver.Claim{Name: name, ID: rand.Text()[:26], Owner: driver.Owner{Host: "host", PID: 1}, Life: driver.DefaultLease}
}

func (e *env) ask(s driver.Session, c driver.Claim, queue bool) driver.Status {
	e.Helper()
	status, err := s.Acquire(e.Context(), c, queue)
	e.ok(err)
	return status
}

// held returns c with the fence of its grant.
func (e *env) held(s driver.Session, c driver.Claim) driver.Claim {
	e.Helper()
	status := e.ask(s, c, false)
	if left := time.Until(status.Until); status.Fence <= 0 || left <= 0 || left > c.Life {
		e.Fatalf("got fence %d for %v, want a grant for up to %v", status.Fence, left, c.Life)
	}
	c.Fence = status.Fence
	return c
}

func acquireIsIdempotent(e *env) {
	s, c := e.session(), e.claim()
	first, again := e.held(s, c), e.held(s, c)
	if again.Fence < first.Fence || again.Fence > first.Fence && !e.NoOrder {
		e.Fatalf("one claim got fences %d and %d", first.Fence, again.Fence)
	}
	e.ok(s.Release(e.Context(), first, driver.Leave{}))
	e.held(s, e.claim())
}

func queueingIsIdempotent(e *env) {
	e.skipIf(e.NoOrder, "order")
	s := e.session()
	holder, first, second := e.held(s, e.claim()), e.claim(), e.claim()
	a, b, again := e.ask(s, first, true), e.ask(s, second, true), e.ask(s, first, true)
	if a.Fence != 0 || a.Ticket >= b.Ticket || again.Ticket != a.Ticket {
		e.Fatalf("fence %d; tickets %d and %d, then %d for the first again", a.Fence, a.Ticket, b.Ticket, again.Ticket)
	}
	q, err := s.Inspect(e.Context(), name)
	if err != nil || len(q.Waiters) != 2 || q.Waiters[0].ID != first.ID {
		e.Fatalf("waiters are %+v with error %v, want two in order", q.Waiters, err)
	}
	e.ok(s.Release(e.Context(), holder, driver.Leave{}))
	if e.ask(s, second, true).Fence != 0 || e.ask(s, first, true).Fence <= holder.Fence {
		e.Fatal("the lock did not pass to the first waiter")
	}
}

func releaseAndRevokeAreIdempotent(e *env) {
	s := e.session()
	old := e.held(s, e.claim())
	e.ok(s.Revoke(e.Context(), old, false))
	e.ok(s.Revoke(e.Context(), old, false))
	_, err := s.Acquire(e.Context(), old, false)
	e.is(err, driver.ErrLost)
	e.is(s.Release(e.Context(), old, driver.Leave{}), driver.ErrRevoked)

	next := e.held(s, e.claim())
	e.is(s.Release(e.Context(), old, driver.Leave{}), driver.ErrNotHeld)
	e.ok(s.Revoke(e.Context(), old, true))
	e.ok(s.Release(e.Context(), next, driver.Leave{}))
}

func renewAnswersEachClaimAndRevivesNone(e *env) {
	s := e.session()
	var batch []driver.Renewal
	for _, name := range []string{name, "revoked", "held"} {
		c := e.claim()
		c.Name = name
		batch = append(batch, driver.Renewal{Claim: e.held(s, c), For: c.Life, Left: time.Second})
	}
	released, revoked, held := &batch[0], &batch[1], &batch[2]
	e.ok(s.Release(e.Context(), released.Claim, driver.Leave{}))
	e.ok(s.Revoke(e.Context(), revoked.Claim, false))
	s.Renew(e.Context(), batch)
	for i := range batch {
		if errors.Is(batch[i].Err, driver.ErrUnavailable) { // its server was the slower one
			s.Renew(e.Context(), batch[i:i+1])
		}
	}
	e.is(released.Err, driver.ErrLost)
	e.is(revoked.Err, driver.ErrRevoked)
	if left := time.Until(held.Until); held.Err != nil || left <= 0 || left > held.For+rounding {
		e.Fatalf("renewed for %v with error %v, want up to %v", left, held.Err, held.For)
	}
	e.held(s, e.claim())
}

func lateRequestsCannotUndoAnUnsureRelease(e *env) {
	e.skipIf(!e.Remote, "a remote store")
	s, c := e.session(), e.client()
	for _, queue := range []bool{false, true} {
		late := e.claim()
		e.is(s.Release(e.Context(), late, driver.Leave{Unused: true, Unsure: true}), driver.ErrNotHeld)
		if _, err := s.Acquire(e.Context(), late, queue); !errors.Is(err, driver.ErrLost) || !e.unused(c) {
			e.Fatalf("a late request gave error %v and left %v", err, e.inspect(c))
		}
	}
}

func downgradeKeepsTheFenceAndAdmitsReaders(e *env) {
	s, c := e.session(), e.client()
	writer := e.held(s, e.claim())
	if e.NoShared {
		e.is(s.Downgrade(e.Context(), writer), driver.ErrUnsupported)
		return
	}
	reader := e.queue(c, baton.Shared())
	e.ok(s.Downgrade(e.Context(), writer))
	e.ok(s.Downgrade(e.Context(), writer))
	e.unlock(e.granted(reader))
	if holders := e.inspect(c).Holders; len(holders) != 1 || holders[0].Mode != "shared" || holders[0].Fence != writer.Fence {
		e.Fatalf("holders are %#v, want a shared one with fence %d", holders, writer.Fence)
	}
	e.busy(c)
	writer.Mode = driver.Shared
	e.ok(s.Release(e.Context(), writer, driver.Leave{}))
	e.is(s.Downgrade(e.Context(), writer), driver.ErrLost)
}
