package baton

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// Context returns a context that ends before anyone else can have the lock. Its
// cause is then [ErrLost]; after [Client.Close] it is [ErrClosed], and after
// Unlock context.Canceled. It has the values of the context that took the lock.
func (h *Hold) Context() context.Context { return h.context(false) }

// context makes the hold's context on first use. If bound is set then, it also ends
// with the context that took the lock.
func (h *Hold) context(bound bool) *holdContext {
	if ctx := h.ctx.Load(); ctx != nil {
		return ctx
	}
	h.claim.mu.Lock()
	parent := h.parent
	h.claim.mu.Unlock()
	return newHoldContext(&h.ctx, parent, bound, []*Hold{h})
}

// A holdContext lasts as long as all of its holds. It depends on no part of the client
// but their leases: it has its own timer, and reads the clock when it is asked, so that
// a process that was stopped sees its loss before any timer has had the time to fire.
type holdContext struct {
	context.Context
	cancel context.CancelCauseFunc
	parent context.Context
	bound  bool    // it also ends with parent
	holds  []*Hold // in order of name
	timer  atomic.Pointer[time.Timer]
}

// newHoldContext puts a context in place, unless another goroutine is quicker.
func newHoldContext(place *atomic.Pointer[holdContext], parent context.Context, bound bool, holds []*Hold) *holdContext {
	ctx := &holdContext{parent: parent, bound: bound, holds: holds}
	if !bound {
		parent = context.WithoutCancel(parent)
	}
	ctx.Context, ctx.cancel = context.WithCancelCause(parent)
	for _, h := range holds {
		k := h.claim
		k.mu.Lock()
		h.contexts = append(h.contexts, ctx)
		unlocked, outcome := h.unlocked, h.outcome
		k.mu.Unlock()
		if unlocked {
			ctx.end(outcome)
		}
	}
	ctx.watch()
	if !place.CompareAndSwap(nil, ctx) {
		ctx.end(nil)
	}
	return place.Load()
}

// watch ends the context if a lease is over, and else looks again when one would be.
func (ctx *holdContext) watch() {
	left := ctx.checkLeases()
	if ctx.Context.Err() != nil {
		return
	}
	timer := time.AfterFunc(left, ctx.watch)
	if ctx.timer.Store(timer); ctx.Context.Err() != nil {
		timer.Stop() // end has missed it
	}
}

// checkLeases ends the context if a lease is over. It returns the least time left.
func (ctx *holdContext) checkLeases() time.Duration {
	least := maxDuration
	for _, h := range ctx.holds {
		left := h.claim.lease.Left()
		if left <= 0 && ctx.Context.Err() == nil {
			if cause := h.claim.lease.Err(); cause != nil {
				ctx.end(cause)
			}
		}
		least = min(least, left)
	}
	return least
}

// end gives a loss ErrLost itself as its cause, for callers who use ==. Unlock has
// the detail.
func (ctx *holdContext) end(cause error) {
	if errors.Is(cause, ErrLost) {
		cause = ErrLost
	}
	ctx.cancel(cause)
	if timer := ctx.timer.Load(); timer != nil {
		timer.Stop()
	}
}

func (ctx *holdContext) Done() <-chan struct{} {
	ctx.readClock()
	return ctx.Context.Done()
}

func (ctx *holdContext) Err() error {
	ctx.readClock()
	return ctx.Context.Err()
}

func (ctx *holdContext) readClock() {
	ctx.checkLeases()
	// An outer hold reads its own clock. Another goroutine may be ending it just now, and
	// not have reached this context yet.
	if ctx.bound && errors.Is(ctx.parent.Err(), context.Canceled) && ctx.Context.Err() == nil {
		ctx.cancel(context.Cause(ctx.parent))
	}
}

// holdKey finds the innermost holdContext.
type holdKey struct{}

func (ctx *holdContext) Value(key any) any {
	if key == (holdKey{}) {
		return ctx
	}
	return ctx.Context.Value(key)
}

// heldUnder returns the live hold on name that ctx descends from, if any.
func (c *Client) heldUnder(ctx context.Context, name string) *Hold {
	for {
		outer, ok := ctx.Value(holdKey{}).(*holdContext)
		if !ok {
			return nil
		}
		if h := holdOn(outer.holds, name); h != nil && h.claim.client == c && h.ended() == nil {
			return h
		}
		ctx = outer.parent
	}
}

// holdOn searches holds that are in order of name.
func holdOn(holds []*Hold, name string) *Hold {
	if i, found := slices.BinarySearchFunc(holds, name, func(h *Hold, name string) int { return strings.Compare(h.Name(), name) }); found {
		return holds[i]
	}
	return nil
}

// endContexts returns once the contexts of the claim's holds have ended, and with them
// every context that derives from those.
func (k *claim) endContexts(cause error) {
	k.mu.Lock()
	first, reentries := k.first.contexts, k.reentries
	k.mu.Unlock()
	for _, ctx := range first {
		ctx.end(cause)
	}
	for _, h := range reentries {
		h.endContexts(cause)
	}
}

func (h *Hold) endContexts(cause error) {
	h.claim.mu.Lock()
	contexts := h.contexts
	h.claim.mu.Unlock()
	for _, ctx := range contexts {
		ctx.end(cause)
	}
}
