package baton

import (
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/batonlock/baton/driver"
)

const (
	maxNameLen  = 1024
	maxLabelLen = 256
	maxLimit    = 1_000_000_000
	minLife     = 10 * time.Millisecond
	maxDuration = 10 * 365 * 24 * time.Hour
	forever     = time.Duration(-1)
)

// An Option changes how a lock is taken or held. Options are values that any
// number of calls can share.
type Option func(*terms)

// terms are the options of one call.
type terms struct {
	permits, limit int
	label          string
	wait           time.Duration
	life           time.Duration // the lease or the TTL; zero until one is given
	atLeast        time.Duration
	atMost         time.Duration
	grace          time.Duration
	mode           driver.Mode
	fixed          bool
	reentrant      bool
	err            error // the first bad option
}

// Shared takes the read side of the lock. Shared holds overlap with each other
// and with nothing else.
func Shared() Option {
	return func(t *terms) { t.setMode(driver.Shared) }
}

// Permits takes n permits of a semaphore that has limit of them. All who use
// the name must give the same limit.
func Permits(n, limit int) Option {
	return func(t *terms) {
		t.setMode(driver.Permit)
		t.permits, t.limit = n, limit
		if n < 1 || n > limit || limit > maxLimit {
			t.refuse("Permits(%d, %d): want 1 <= n <= limit <= %d", n, limit, maxLimit)
		}
	}
}

// Wait gives up with [ErrBusy] after waiting for d. Zero means try once.
func Wait(d time.Duration) Option {
	return func(t *terms) { t.wait = t.duration("Wait", d, 0) }
}

// Lease sets how long the lock outlives a holder that dies or is cut off. The
// lease is renewed while the lock is held. The default is 15 seconds.
func Lease(d time.Duration) Option {
	return func(t *terms) { t.setLife(t.duration("Lease", d, minLife), false) }
}

// TTL holds the lock for d, in place of a lease. The hold is not renewed, and
// outlives the client and its process.
func TTL(d time.Duration) Option {
	return func(t *terms) { t.setLife(t.duration("TTL", d, minLife), true) }
}

// HoldAtLeast keeps others out until d after the grant, even if the holder
// unlocks or crashes sooner. Unlock does not wait for it.
func HoldAtLeast(d time.Duration) Option {
	return func(t *terms) { t.atLeast = t.duration("HoldAtLeast", d, 0) }
}

// HoldAtMost puts the hold's deadline no later than d after the grant. The hold
// is then lost, and the lock passes on whether or not it is unlocked.
func HoldAtMost(d time.Duration) Option {
	return func(t *terms) { t.atMost = t.duration("HoldAtMost", d, minLife) }
}

// Grace ends the hold's context d before its deadline, so that the work has
// that long to stop before anyone else can have the lock.
func Grace(d time.Duration) Option {
	return func(t *terms) { t.grace = t.duration("Grace", d, 0) }
}

// Label describes the holder to whoever inspects the lock or finds it busy. It
// is UTF-8 text of at most 256 bytes.
func Label(s string) Option {
	return func(t *terms) {
		t.label = s
		if len(s) > maxLabelLen || !utf8.ValidString(s) {
			t.refuse("Label: want UTF-8 text of at most %d bytes", maxLabelLen)
		}
	}
}

// Reentrant lets a call whose context descends from a hold on the same name
// join that hold, where it would get [ErrDeadlock]. The store is not asked, the
// first hold's options stand, and the last Unlock frees the lock. A writer can
// nest a write or a read, and a reader a read. Goroutines that share the context
// are then one owner, and do not exclude each other.
func Reentrant() Option {
	return func(t *terms) { t.reentrant = true }
}

func (t *terms) refuse(format string, args ...any) {
	if t.err == nil {
		t.err = fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
	}
}

func (t *terms) duration(option string, d, least time.Duration) time.Duration {
	if d < least || d > maxDuration {
		t.refuse("%s(%v): want %v to 10 years", option, d, least)
	}
	return d
}

func (t *terms) setMode(m driver.Mode) {
	if t.mode != driver.Exclusive && t.mode != m {
		t.refuse("Shared and Permits exclude each other")
	}
	t.mode = m
}

func (t *terms) setLife(d time.Duration, fixed bool) {
	if t.life != 0 && t.fixed != fixed {
		t.refuse("Lease and TTL exclude each other")
	}
	t.life, t.fixed = d, fixed
}

// apply sets t from the options, and checks that they agree.
func (t *terms) apply(opts []Option) error {
	for _, opt := range opts {
		if opt != nil {
			opt(t)
		}
	}
	if t.life == 0 {
		t.life = driver.DefaultLease
	}
	switch {
	case t.atMost > 0 && t.atLeast > t.atMost:
		t.refuse("HoldAtLeast(%v) is above HoldAtMost(%v)", t.atLeast, t.atMost)
	case t.fixed && t.atLeast > t.life:
		t.refuse("HoldAtLeast(%v) is above TTL(%v)", t.atLeast, t.life)
	case t.atMost > 0 && t.grace >= t.atMost:
		t.refuse("Grace(%v) leaves nothing of HoldAtMost(%v)", t.grace, t.atMost)
	case t.life-margin(t.life)-t.grace < t.life/10:
		t.refuse("Grace(%v) leaves too little of the %v that the lock is taken for", t.grace, t.life)
	}
	return t.err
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
