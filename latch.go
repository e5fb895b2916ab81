package baton

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/watch"
)

const (
	// A latch is the list of the first arrivalSize bytes of each id's SHA-256.
	arrivalSize = 12
	maxArrivals = 10_000
	latchLife   = 7 * 24 * time.Hour
)

// Arrive counts id as done at a latch. An id counts once, however often it arrives. A latch
// takes 10,000 ids, and is forgotten a week after the last. Arrive holds the lock of the same
// name for a moment.
func (c *Client) Arrive(ctx context.Context, name, id string) error {
	if err := c.usableForValues(name); err != nil {
		return failed("arrive", name, err)
	} else if id == "" {
		return failed("arrive", name, fmt.Errorf("%w: the id is empty", ErrInvalid))
	}
	h, err := c.Lock(ctx, name, Reentrant())
	if err != nil {
		return err
	}
	defer func() { _ = h.Unlock(ctx) }() // the arrival stands either way
	// Goroutines that share an outer hold's context have all re-entered it.
	done, err := h.claim.excludeArrivals(ctx)
	if err != nil {
		return failed("arrive", name, err)
	}
	defer done()
	sum := sha256.Sum256([]byte(id))
	v, err := c.read(ctx, driver.Key{Name: name, Kind: latchValue})
	if err != nil {
		return failed("arrive", name, err)
	}
	for arrival := range slices.Chunk(v.Data, arrivalSize) {
		if bytes.Equal(arrival, sum[:arrivalSize]) {
			return nil
		}
	}
	if len(v.Data) >= maxArrivals*arrivalSize {
		return failed("arrive", name, fmt.Errorf("%w: a latch takes %d ids", ErrInvalid, maxArrivals))
	}
	return failed("arrive", name, h.write(ctx, latchValue, slices.Concat(v.Data, sum[:arrivalSize]), latchLife))
}

// excludeArrivals lets one Arrive at a time use the claim, until it calls done.
func (k *claim) excludeArrivals(ctx context.Context) (done func(), err error) {
	k.mu.Lock()
	if k.arriving == nil {
		k.arriving = make(chan struct{}, 1)
	}
	k.mu.Unlock()
	select {
	case k.arriving <- struct{}{}:
		return func() { <-k.arriving }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Await returns once count distinct ids have arrived at a latch. If ctx ends first, the error
// also matches [ErrBusy], and says how many have.
func (c *Client) Await(ctx context.Context, name string, count int) error {
	if err := c.usableForValues(name); err != nil {
		return failed("await", name, err)
	} else if count < 0 || count > maxArrivals {
		return failed("await", name, fmt.Errorf("%w: the count is %d, want 0 to %d", ErrInvalid, count, maxArrivals))
	}
	arrived := -1
	err := c.follow(ctx, driver.Key{Name: name, Kind: latchValue}, func(r watch.Reading) bool {
		arrived = len(r.Value.Data) / arrivalSize
		return arrived < count
	})
	if arrived >= 0 && err != nil && errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("%w: %d of %d have arrived (%w)", ErrBusy, arrived, count, err)
	}
	return failed("await", name, err)
}
