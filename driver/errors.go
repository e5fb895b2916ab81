package driver

import (
	"errors"
	"fmt"
)

// Stores classify their errors by wrapping one of these. Package baton exports
// and documents them.
var (
	ErrLost        = errors.New("lock lost")
	ErrNotHeld     = errors.New("lock not held")
	ErrUnavailable = errors.New("store unavailable")
	ErrUnsafe      = errors.New("store unsafe")
	ErrUnsupported = errors.New("not supported by this store")
)

// ErrRevoked is the ErrLost of a holder that has been told to stop, and that
// the store keeps until it lets go or its deadline comes.
var ErrRevoked = fmt.Errorf("%w: revoked by a forced release", ErrLost)

// ErrNotSent is the ErrUnavailable of a request that surely never reached the
// store. A store need not use it, but the client then has nothing to undo.
var ErrNotSent = fmt.Errorf("%w: the request was not sent", ErrUnavailable)

// Unavailable wraps err so that it matches ErrUnavailable.
func Unavailable(err error) error {
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// NotSent makes an ErrUnavailable match ErrNotSent too, and keeps its text.
func NotSent(err error) error { return notSent{err} }

type notSent struct{ error }

func (e notSent) Unwrap() []error { return []error{e.error, ErrNotSent} }
