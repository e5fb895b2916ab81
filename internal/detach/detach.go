// Package detach keeps code that may block for ever from holding up its caller: client
// libraries that heed no context, and the program's own callbacks.
package detach

import (
	"context"
	"errors"
	"time"
)

// ErrSilent means that a call reached its limit.
var ErrSilent = errors.New("the server does not answer")

// Call runs f on its own goroutine, and waits for it until ctx ends or limit has
// passed. An f that is given up on runs to its end.
func Call[T any](ctx context.Context, limit time.Duration, f func() (T, error)) (T, error) {
	var value, none T
	var err error
	done, timer := make(chan struct{}), time.NewTimer(limit)
	defer timer.Stop()
	go func() {
		defer close(done)
		value, err = f()
	}()
	select {
	case <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	case <-timer.C:
		return none, ErrSilent
	}
}
