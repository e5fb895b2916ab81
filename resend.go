package baton

import (
	"context"
	"errors"
	"time"

	"github.com/batonlock/baton/driver"
)

// resendFor is how long a failing request is sent again. It is sent twice in any
// case, since only its reply may have been lost.
const resendFor = time.Second

// resend calls send until the store answers, ctx ends, or enough was tried.
func (c *Client) resend(ctx context.Context, send func() error) error {
	var outage error
	var since instant
	for pause := time.Duration(0); ; pause = 2*pause + 10*time.Millisecond {
		err := send()
		if err == nil {
			return nil
		}
		if cause := ctx.Err(); cause != nil && errors.Is(err, cause) {
			return interrupted(outage, cause)
		}
		if !errors.Is(err, ErrUnavailable) {
			return err
		}
		if outage == nil {
			since = c.now()
		}
		enough := outage != nil && c.now()+pause-since > resendFor
		outage = err
		if enough || !sleep(ctx, pause) {
			return interrupted(outage, ctx.Err())
		}
	}
}

// interrupted is the error of a request that its context ended. A store that
// let the deadline pass was unavailable; a cancellation says nothing of it.
func interrupted(outage, cause error) error {
	switch {
	case outage != nil:
		return because(outage, cause)
	case errors.Is(cause, context.DeadlineExceeded):
		return driver.Unavailable(cause)
	}
	return cause
}
