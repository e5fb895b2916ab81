package baton

import (
	"errors"
	"fmt"
	"strings"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/lease"
)

// Test for these with errors.Is. An error that a context caused matches the
// context's error as well.
var (
	// ErrBusy means that someone else has the lock. A [BusyError] says who.
	ErrBusy = errors.New("lock busy")
	// ErrLost means that a hold ended before it was unlocked.
	ErrLost = driver.ErrLost
	// ErrNotHeld means that a token or a hold has no lock.
	ErrNotHeld = driver.ErrNotHeld
	// ErrUnavailable means that the store did not answer, or grants nothing for
	// the moment.
	ErrUnavailable = driver.ErrUnavailable
	// ErrUnreleased means that the work ran under the lock, and only the release has
	// failed. The client goes on trying that until it is closed, so do not repeat the
	// work. It matches [ErrUnavailable] too, so test for it first.
	ErrUnreleased error = unreleasedError{}
	// ErrUnsafe means that the store, as it is set up, could let two holders in.
	// The message names the remedy.
	ErrUnsafe = driver.ErrUnsafe
	// ErrDeadlock means that the caller's context already holds the name.
	ErrDeadlock = errors.New("deadlock")
	// ErrUnsupported means that the store cannot do what was asked.
	ErrUnsupported = driver.ErrUnsupported
	// ErrClosed means that the client was closed.
	ErrClosed = lease.ErrClosed
	// ErrInvalid means that a name, token or option makes no sense. The store
	// was not asked.
	ErrInvalid = errors.New("invalid argument")
)

// A BusyError says who was in the way. It matches [ErrBusy].
type BusyError struct {
	// Holders are some of those who held the lock when the store last answered.
	Holders []Claim
}

func (e *BusyError) Error() string {
	if len(e.Holders) == 0 {
		return ErrBusy.Error()
	}
	holders := make([]string, len(e.Holders))
	for i, h := range e.Holders {
		holders[i] = h.String()
	}
	return fmt.Sprintf("%v: held by %s", ErrBusy, strings.Join(holders, "; "))
}

// Unwrap returns ErrBusy.
func (e *BusyError) Unwrap() error { return ErrBusy }

// An opError names the call that failed. It formats on demand, since a busy
// lock is an everyday result.
type opError struct {
	op, name string
	err      error
}

func (e *opError) Error() string { return fmt.Sprintf("baton: %s %q: %v", e.op, e.name, e.err) }
func (e *opError) Unwrap() error { return e.err }

func failed(op, name string, err error) error {
	if err == nil {
		return nil
	}
	if len(name) > maxNameLen {
		name = name[:32] + "..."
	}
	return &opError{op, name, err}
}

type unreleasedError struct{}

func (unreleasedError) Error() string { return "not yet released" }
func (unreleasedError) Unwrap() error { return ErrUnavailable }

var errPanicked = errors.New("it panicked")

var errGone = fmt.Errorf("%w: the store no longer had it", ErrLost)

// join is errors.Join, but leaves a lone error as it is, for callers who use ==.
func join(a, b error) error {
	if a == nil {
		return b
	}
	if b == nil {
		return a
	}
	return errors.Join(a, b)
}
