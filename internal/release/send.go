package release

import (
	"context"
	"errors"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/resend"
)

// Send releases a claim while its caller waits, and repeats that briefly if the outcome
// is unknown. tried says that an earlier release may have arrived; a claim that is not
// there then counts as released.
func Send(ctx context.Context, release Func, c driver.Claim, how driver.Leave, tried bool) error {
	return resend.Do(ctx, func() error {
		err := release(ctx, c, how)
		if tried && errors.Is(err, driver.ErrNotHeld) {
			return nil
		}
		tried = tried || !errors.Is(err, driver.ErrNotSent)
		return err
	})
}
