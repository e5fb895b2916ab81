package baton

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/resend"
)

// MaxValue is the size of the largest value: 128 KiB.
const MaxValue = driver.MaxValue

// A name has one value of each kind, so that features do not disturb each other. They are part
// of the stored formats.
const (
	userValue   = "value"
	signalValue = "signal"
	runValue    = "run"
	latchValue  = "latch"
)

var errNoValues = fmt.Errorf("%w: it keeps no values", ErrUnsupported)

// SetValue keeps data beside the lock for the time life, whatever becomes of the hold. Only an
// exclusive hold can do that, and it gets [ErrLost] once it has ended. Empty data removes the
// value. After [ErrUnavailable] the write may or may not have happened.
func (h *Hold) SetValue(ctx context.Context, data []byte, life time.Duration) error {
	return failed("set value", h.Name(), h.write(ctx, userValue, bytes.Clone(data), life))
}

// Value returns what [Hold.SetValue] has kept beside the lock, or nil. It needs no hold.
func (c *Client) Value(ctx context.Context, name string) ([]byte, error) {
	v, err := c.read(ctx, driver.Key{Name: name, Kind: userValue})
	if len(v.Data) == 0 {
		return nil, failed("value", name, err)
	}
	return v.Data, nil
}

func (c *Client) read(ctx context.Context, k driver.Key) (v driver.Value, err error) {
	if err := c.usableForValues(k.Name); err != nil {
		return v, err
	}
	err = resend.Do(ctx, func() (err error) {
		v, err = c.values.Value(ctx, k)
		return err
	})
	return v, err
}

func (c *Client) usableForValues(name string) error {
	if err := c.usable(name); err != nil || c.values != nil {
		return err
	}
	return errNoValues
}

// write stores data as the value of that kind. The caller must not change data afterwards.
func (h *Hold) write(ctx context.Context, kind string, data []byte, life time.Duration) error {
	c, l := h.claim.client, h.claim.lease
	w := driver.Write{Holder: l.Claim(), Kind: kind, Life: life, Announce: kind == signalValue || kind == latchValue}
	switch {
	case len(data) > MaxValue:
		return fmt.Errorf("%w: the value has %d bytes, want at most %d", ErrInvalid, len(data), MaxValue)
	case w.Holder.Mode != driver.Exclusive:
		return fmt.Errorf("%w: only an exclusive hold can write", ErrInvalid)
	}
	if err := cmp.Or(checkDuration("SetValue", life, minLife), c.usableForValues(h.Name()), h.endedAsLost()); err != nil {
		return err
	}
	w.Value = driver.Value{Data: data, Version: driver.Version{Writer: c.writer, Serial: c.writes.Add(1)}}
	send := func() error {
		return resend.Do(ctx, func() error {
			if err := c.session.FlushHold(ctx, l.ID()); err != nil {
				return err
			}
			return c.values.SetValue(ctx, w)
		})
	}
	err := send()
	if !errors.Is(err, ErrLost) {
		return err
	}
	// A renewal restores a hold that the store has forgotten, or else ends it.
	if err := cmp.Or(resend.Do(ctx, func() error { return l.Extend(ctx, 0) }), h.endedAsLost()); err != nil {
		return err
	}
	return send()
}

func (h *Hold) endedAsLost() error {
	err := h.ended()
	if errors.Is(err, ErrNotHeld) {
		return fmt.Errorf("%w: it was unlocked", ErrLost)
	}
	return err
}
