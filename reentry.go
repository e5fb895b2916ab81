package baton

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/batonlock/baton/driver"
)

// reenter returns one more hold on the claim, which ctx already holds.
func (k *claim) reenter(ctx context.Context, t *terms) (*Hold, error) {
	c := k.client
	c.mu.Lock()
	defer c.mu.Unlock()
	held := &k.spec
	switch {
	case !t.reentrant:
		return nil, fmt.Errorf("%w: this context already holds the lock, and Reentrant is not given", ErrDeadlock)
	case held.Mode != driver.Exclusive && (t.mode != held.Mode || t.limit != held.Limit || t.permits > held.Permits):
		return nil, fmt.Errorf("%w: this context's %v hold does not cover the %v one that it would wait for", ErrDeadlock, held.Mode, t.mode)
	case errors.Is(k.cause, context.Canceled):
		return nil, ErrNotHeld // it was unlocked a moment ago
	case k.cause != nil:
		return nil, k.cause
	}
	h := &Hold{claim: k, parent: ctx, mode: t.mode}
	k.nested = append(k.nested, h)
	return h, nil
}

// holds returns the claim's holds that have not left. There is always one, since
// the last releases the claim instead.
func (k *claim) holds() []*Hold {
	if k.hold.left {
		return k.nested
	}
	return append([]*Hold{&k.hold}, k.nested...)
}

// leave ends h alone, unless it is the last hold on its claim.
func (h *Hold) leave() (last bool, err error) {
	k, c := h.claim, h.claim.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if h.left {
		return false, h.outcome
	}
	now := c.now()
	k.expire(now)
	if len(k.nested) == 0 || len(k.nested) == 1 && k.hold.left {
		k.end(context.Canceled) // before anyone can enter it again
		return true, nil
	}
	h.left = true
	k.nested = slices.DeleteFunc(k.nested, func(other *Hold) bool { return other == h })
	if errors.Is(k.cause, ErrLost) {
		h.outcome = k.cause
	}
	h.cancel(h.outcome)
	return false, h.outcome
}
