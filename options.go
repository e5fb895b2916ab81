package baton

import (
	"cmp"
	"context"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/lease"
)

const (
	maxNameLen  = 1024
	maxLabelLen = 256
	maxLimit    = 1_000_000_000
	minLife     = 10 * time.Millisecond
	maxDuration = 10 * 365 * 24 * time.Hour
)

// An Option changes how a lock is taken or held. Options are values that any
// number of calls can share.
type Option func(*options)

// options are those of one call.
type options struct {
	lease.Terms    // Life is zero until a lease or a TTL is given
	permits, limit int
	label          string
	wait           time.Duration
	atLeast        time.Duration
	mode           driver.Mode
	reentrant      bool
	when           func(context.Context, *Hold) (bool, error)
	unobserved     bool          // it is one attempt of a call that has a condition
	spent          time.Duration // of wait, by earlier tests of the condition
	per            time.Duration
	retryFailed    bool
	forOnce        bool  // one of those two was given
	err            error // the first bad option
}

// Shared takes the read side of the lock. Shared holds overlap with each other
// and with nothing else.
func Shared() Option {
	return func(o *options) { o.setMode(driver.Shared) }
}

// Permits takes n permits of a semaphore that has limit of them. Where limits
// differ, the smallest among the holders and this one applies.
func Permits(n, limit int) Option {
	return func(o *options) {
		o.setMode(driver.Permit)
		o.permits, o.limit = n, limit
		if n < 1 || n > limit || limit > maxLimit {
			o.refuse("Permits(%d, %d): want 1 <= n <= limit <= %d", n, limit, maxLimit)
		}
	}
}

// Wait gives up with [ErrBusy] after waiting for d. That bounds the whole call, whatever
// the store does, except that the first request always gets a second. Zero means try once.
func Wait(d time.Duration) Option {
	return func(o *options) { o.wait = o.duration("Wait", d, 0) }
}

// Lease sets how long the lock outlives a holder that dies or is cut off. The
// lease is renewed while the lock is held. The default is 15 seconds.
func Lease(d time.Duration) Option {
	return func(o *options) { o.setLife(o.duration("Lease", d, minLife), false) }
}

// TTL holds the lock for d, in place of a lease. The hold is not renewed, and
// outlives the client and its process.
func TTL(d time.Duration) Option {
	return func(o *options) { o.setLife(o.duration("TTL", d, minLife), true) }
}

// HoldAtLeast keeps others out until d after the grant, even if the holder
// unlocks or crashes sooner. Unlock does not wait for it.
func HoldAtLeast(d time.Duration) Option {
	return func(o *options) { o.atLeast = o.duration("HoldAtLeast", d, 0) }
}

// HoldAtMost puts the hold's deadline no later than d after the grant. The hold
// is then lost, and the lock passes on whether or not it is unlocked.
func HoldAtMost(d time.Duration) Option {
	return func(o *options) { o.AtMost = o.duration("HoldAtMost", d, minLife) }
}

// Grace ends the hold's context d before its deadline, so that the work has
// that long to stop before anyone else can have the lock.
func Grace(d time.Duration) Option {
	return func(o *options) { o.Grace = o.duration("Grace", d, 0) }
}

// Label describes the holder to whoever inspects the lock or finds it busy. It
// is UTF-8 text of at most 256 bytes.
func Label(s string) Option {
	return func(o *options) {
		o.label = s
		if len(s) > maxLabelLen || !utf8.ValidString(s) {
			o.refuse("Label: want UTF-8 text of at most %d bytes", maxLabelLen)
		}
	}
}

// Reentrant lets a call whose context descends from a hold on the same name
// join that hold, where it would get [ErrDeadlock]. The store is not asked, the
// first hold's options stand, and the last Unlock frees the lock. A writer can
// nest a write or a read, and a reader a read. Goroutines that share the context
// are then one owner, and do not exclude each other.
func Reentrant() Option {
	return func(o *options) { o.reentrant = true }
}

func (o *options) refuse(format string, args ...any) {
	if o.err == nil {
		o.err = fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
	}
}

func (o *options) duration(option string, d, least time.Duration) time.Duration {
	o.err = cmp.Or(o.err, checkDuration(option, d, least))
	return d
}

func (o *options) setMode(m driver.Mode) {
	if o.mode != driver.Exclusive && o.mode != m {
		o.refuse("Shared and Permits exclude each other")
	}
	o.mode = m
}

func (o *options) setLife(d time.Duration, fixed bool) {
	if o.Life != 0 && o.Fixed != fixed {
		o.refuse("Lease and TTL exclude each other")
	}
	o.Life, o.Fixed = d, fixed
}

// apply sets o from the options, and checks that they agree.
func (o *options) apply(opts []Option) error {
	for _, opt := range opts {
		if opt != nil {
			opt(o)
		}
	}
	if o.Life == 0 {
		o.Life = driver.DefaultLease
	}
	switch {
	case o.AtMost > 0 && o.atLeast > o.AtMost:
		o.refuse("HoldAtLeast(%v) is above HoldAtMost(%v)", o.atLeast, o.AtMost)
	case o.Fixed && o.atLeast > o.Life:
		o.refuse("HoldAtLeast(%v) is above TTL(%v)", o.atLeast, o.Life)
	case o.AtMost > 0 && o.Grace >= o.AtMost:
		o.refuse("Grace(%v) leaves nothing of HoldAtMost(%v)", o.Grace, o.AtMost)
	case o.Life-lease.Margin(o.Life)-o.Grace < o.Life/10:
		o.refuse("Grace(%v) leaves too little of the %v that the lock is taken for", o.Grace, o.Life)
	}
	return o.err
}

func checkName(name string) error {
	switch {
	case len(name) == 0 || len(name) > maxNameLen:
		return fmt.Errorf("%w: the name has %d bytes, want 1 to %d", ErrInvalid, len(name), maxNameLen)
	case !utf8.ValidString(name):
		return fmt.Errorf("%w: the name is not UTF-8", ErrInvalid)
	}
	return nil
}

func checkDuration(what string, d, least time.Duration) error {
	if d < least || d > maxDuration {
		return fmt.Errorf("%w: %s(%v): want %v to 10 years", ErrInvalid, what, d, least)
	}
	return nil
}
