package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton"
)

var errUnreleased = errors.New("a lock is still held after a release that reported success")

// audit looks at a lock for some seconds after its release, and reports the hold again if
// the store still has it. A failover may undo a release well after it was reported. The
// client that released looks, since another may still be reading from a deposed primary.
func (c *client) audit(ctx context.Context, h hold) {
	h.Released = now()
	for range 4 {
		time.Sleep(time.Second)
		looking, cancel := context.WithTimeout(ctx, time.Second)
		at := now()
		info, err := c.locks.Inspect(looking, h.Name)
		cancel()
		must(err, append(outages, baton.ErrClosed)...)
		if slices.ContainsFunc(info.Holders, func(holder baton.Claim) bool { return holder.Fence == h.Fence }) {
			h.StillHeld = at
			h.report()
			return
		}
	}
}

// A span is a stretch of the host's monotonic clock.
type span struct{ from, to time.Duration }

// rollBack runs a fault that takes the store back to an earlier state. No client can keep
// that from undoing the releases made meanwhile.
func (r *run) rollBack(fault func()) {
	from := now()
	fault()
	r.rollbacks = append(r.rollbacks, span{from, now()})
}

// checkReleases returns nil if each release that reported success stood, or was rolled back.
func checkReleases(holds []hold, rollbacks []span) error {
	for _, h := range holds {
		undoes := func(s span) bool { return s.from <= h.Released && h.To <= s.to }
		if h.StillHeld != 0 && !slices.ContainsFunc(rollbacks, undoes) {
			return fmt.Errorf("%w: %q: [%v] was released at %.6f and seen at %.6f", errUnreleased, h.Name, h, h.Released.Seconds(), h.StillHeld.Seconds())
		}
	}
	return nil
}
