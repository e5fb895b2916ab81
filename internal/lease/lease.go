// Package lease renews a client's holds, and decides when each is lost.
//
// A [Lease] knows until when it may be used, and needs nothing but the clock to find
// that this has passed. The [Keeper] knows when to renew it. A Keeper that is stuck
// can therefore cost a hold its renewals, but cannot keep it alive.
package lease

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/driver"
)

// Why a lease ends, beside what the store says, and context.Canceled for Stop.
var (
	ErrClosed    = errors.New("client closed")
	ErrUnrenewed = fmt.Errorf("%w: the store did not renew it in time", driver.ErrLost)
	ErrExpired   = fmt.Errorf("%w: its TTL ended", driver.ErrLost)
	ErrMaximum   = fmt.Errorf("%w: the maximum hold was reached", driver.ErrLost)
)

// A Holder uses a lease.
type Holder interface {
	// Ended is called once if the lease ends by anything but Stop. No lock is held.
	Ended(cause error)
}

// An instant is a reading of the monotonic clock, small enough to be atomic.
type instant = time.Duration

// A Lease is a granted claim. Its methods are safe for concurrent use.
type Lease struct {
	keeper  *Keeper
	terms   Terms
	granted instant
	ends    atomic.Int64 // the instant at which it ends; zero once it has

	// mu is held only for arithmetic, and never while another lock is taken.
	mu       sync.Mutex
	claim    driver.Claim // only Mode changes
	holder   Holder
	deadline instant // nobody else can have the lock before this
	lapses   instant // the store drops the claim by about this time
	renewing int     // renewals in flight
	unsure   bool    // the outcome of some request is unknown
	cause    error

	entry // guarded by Keeper.mu
}

// Name returns the lock's name.
func (l *Lease) Name() string { return l.claim.Name }

// ID returns the claim's id.
func (l *Lease) ID() string { return l.claim.ID }

// Fence returns the fence of the grant.
func (l *Lease) Fence() int64 { return l.claim.Fence }

// Claim returns the claim as it is now.
func (l *Lease) Claim() driver.Claim {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.claim
}

// SetMode records a downgrade, for a store that has to restore the claim.
func (l *Lease) SetMode(m driver.Mode) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.claim.Mode = m
}

// Holder returns who is told of the end, if anyone is.
func (l *Lease) Holder() Holder {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.holder
}

// SetHolder has h told of the end, at once if that has come.
func (l *Lease) SetHolder(h Holder) {
	l.mu.Lock()
	l.holder = h
	cause := l.cause
	l.mu.Unlock()
	if cause != nil {
		h.Ended(cause)
	}
}

// Deadline returns the time before which nobody else can have the lock.
func (l *Lease) Deadline() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.keeper.epoch.Add(l.deadline)
}

// Left returns the time until the lease ends unless it is renewed. It takes no lock.
func (l *Lease) Left() time.Duration { return instant(l.ends.Load()) - l.keeper.now() }

// Err returns nil while the lease lasts, and then why it does not. It reads the
// clock, so that a process that was stopped sees its loss before any timer fires.
func (l *Lease) Err() error {
	if l.Left() > 0 {
		return nil
	}
	return l.end(nil)
}

// Lose ends the lease because the store no longer honours it.
func (l *Lease) Lose(err error) {
	if !errors.Is(err, driver.ErrRevoked) { // a revoked claim stays until its deadline
		l.mu.Lock()
		l.deadline = min(l.deadline, l.keeper.now())
		l.mu.Unlock()
	}
	_ = l.end(err)
}

// Stop ends the lease at its holder's wish. It returns context.Canceled, unless the
// lease had already ended for another cause. The claim stays in the store.
func (l *Lease) Stop() error {
	cause := l.end(context.Canceled)
	l.keeper.remove(l)
	return cause
}

// A ReleaseInfo is what a lease that has ended may have left in the store.
type ReleaseInfo struct {
	Claim driver.Claim
	// Unsure is driver.Leave's.
	Unsure bool
	// Lapses is when the store drops the claim by itself, unless a request comes late.
	Lapses time.Time
}

// ReleaseInfo returns what a release needs to know.
func (l *Lease) ReleaseInfo() ReleaseInfo {
	l.mu.Lock()
	defer l.mu.Unlock()
	return ReleaseInfo{l.claim, l.unsure || l.renewing > 0, l.keeper.epoch.Add(l.lapses)}
}

// end ends the lease if its time is up, and otherwise for cause, unless that is nil.
// It returns the cause that stands.
func (l *Lease) end(cause error) error {
	l.mu.Lock()
	if l.cause != nil {
		defer l.mu.Unlock()
		return l.cause
	}
	if l.Left() <= 0 {
		cause = l.expiry()
	}
	if l.cause = cause; cause != nil {
		l.ends.Store(0)
	}
	holder := l.holder
	l.mu.Unlock()

	if cause != nil && !errors.Is(cause, context.Canceled) {
		if holder != nil {
			holder.Ended(cause)
		}
		l.keeper.config.Ended(l, cause)
	}
	return cause
}

// over reports whether the lease's time was up at now. If so, no renewal can revive it.
func (l *Lease) over(now instant) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return now >= instant(l.ends.Load())
}

// expiry says why the time is up. It needs l.mu.
func (l *Lease) expiry() error {
	switch {
	case l.terms.AtMost > 0 && l.deadline == l.granted+l.terms.AtMost:
		return ErrMaximum
	case l.terms.Fixed:
		return ErrExpired
	}
	return ErrUnrenewed
}

// advance records that a request sent at sent keeps the claim until until, and
// returns when to renew next. It needs l.mu.
func (l *Lease) advance(sent, until, now instant) (renewAt instant) {
	t := &l.terms
	// Margin shrinks with the time left, so without the lower bound each check of a TTL hold would move its deadline on.
	l.deadline = max(l.deadline, until-Margin(max(until-now, min(l.claim.Life, time.Second))))
	l.lapses = max(l.lapses, until+now-sent)
	lease := min(t.Life, until-sent) // a store may grant less than was asked
	if t.AtMost > 0 && l.deadline >= l.granted+t.AtMost {
		l.deadline, lease = l.granted+t.AtMost, t.Life
	}
	if t.Fixed {
		lease = t.Life
	}
	l.ends.Store(int64(l.deadline - t.Grace))
	// The floor keeps a short answer from setting off a stream of renewals.
	return sent + max(renewalInterval(lease, t.Grace), min(renewalInterval(t.Life, t.Grace), 50*time.Millisecond))
}

// beginRenewal returns the request to send, unless the lease is over.
func (l *Lease) beginRenewal(extra time.Duration, now instant) (r driver.Renewal, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now >= instant(l.ends.Load()) {
		return r, false
	}
	r = l.terms.Renewal(l.claim, extra, now-l.granted, l.deadline-now)
	l.renewing++
	l.lapses = max(l.lapses, now+r.For) // even if no reply comes
	return r, true
}

// endRenewal records the result, and returns when to renew next if it succeeded.
func (l *Lease) endRenewal(r *driver.Renewal, sent instant) (renewAt instant, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renewing--
	l.unsure = l.unsure || r.Err != nil && !errors.Is(r.Err, driver.ErrLost)
	// An answer that comes after the end revives nothing.
	if now := l.keeper.now(); r.Err == nil && now < instant(l.ends.Load()) {
		return l.advance(sent, r.Until.Sub(l.keeper.epoch), now), true
	}
	return 0, false
}
