package baton

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/batonlock/baton/internal/resend"
)

const (
	minBackOff = 50 * time.Millisecond
	maxBackOff = 5 * time.Second
)

// Lead runs fn whenever this client is the leader for name. The hold's fence is
// the term, and [Client.Inspect] says who leads.
//
// If the lock is lost, the context of fn ends; Lead waits for fn to return,
// releases, and stands again, backing off while the store fails. It returns
// when fn returns of its own accord, with the result of [Client.Do]; when ctx
// ends or the client is closed; or with an error that waiting does not cure,
// such as [ErrUnsafe] from a store that has never accepted it.
func (c *Client) Lead(ctx context.Context, name string, fn func(context.Context, *Hold) error, opts ...Option) error {
	hasLed := false
	for backOff := minBackOff; ; backOff = min(2*backOff, maxBackOff) {
		var led bool
		var ended error
		err := c.Do(ctx, name, func(ctx context.Context, h *Hold) error {
			led, hasLed = true, true
			defer func() { ended = h.ended() }()
			return fn(ctx, h)
		}, opts...)
		switch {
		case ctx.Err() != nil:
			return resend.Because(err, ctx.Err())
		case errors.Is(ended, ErrClosed):
			return resend.Because(err, ErrClosed)
		case errors.Is(ended, ErrLost):
			backOff = minBackOff
		case !led && (errors.Is(err, ErrUnavailable) || hasLed && errors.Is(err, ErrUnsafe)):
			c.log.WarnContext(ctx, "baton: cannot stand for leader", "name", name, "error", err)
		default:
			return err
		}
		select {
		case <-time.After(backOff/2 + rand.N(backOff/2)):
		case <-ctx.Done():
		case <-c.open.Done():
		}
	}
}
