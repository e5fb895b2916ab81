package baton

import (
	"context"
	"errors"
)

// Context returns a context that ends before anyone else can have the lock. Its
// cause is then [ErrLost]; after [Client.Close] it is [ErrClosed], and after
// Unlock context.Canceled. It has the values of the context that took the lock.
func (h *Hold) Context() context.Context {
	k, c := h.claim, h.claim.client
	c.mu.Lock()
	ctx := h.ctx
	c.mu.Unlock()
	if ctx != nil {
		return ctx
	}

	// The parent may be another hold's context, whose methods take c.mu.
	parent := context.WithoutCancel(h.parent)
	if h.bound {
		parent = passiveContext{h.parent, h.parent.Done()}
	}
	ctx = &holdContext{hold: h}
	ctx.Context, ctx.cancel = context.WithCancelCause(parent)

	c.mu.Lock()
	defer c.mu.Unlock()
	if h.ctx != nil {
		ctx.cancel(nil)
		return h.ctx
	}
	h.ctx = ctx
	if h.left {
		h.cancel(h.outcome)
	} else if k.cause != nil {
		h.cancel(k.cause)
	}
	return ctx
}

// A passiveContext answers Done without asking the context inside it. Ending a
// context calls Done on its parent, and holds are ended with Client.mu held.
type passiveContext struct {
	context.Context
	done <-chan struct{}
}

func (ctx passiveContext) Done() <-chan struct{} { return ctx.done }

// cancel ends the hold's context, if it has one. A loss has ErrLost itself as
// its cause, for callers who use ==; Unlock gives the detail.
func (h *Hold) cancel(cause error) {
	if h.ctx == nil {
		return
	}
	if errors.Is(cause, ErrLost) {
		cause = ErrLost
	}
	h.ctx.cancel(cause)
}

// A holdContext reads the clock when it is asked, so that a process that was
// stopped sees its loss before any timer has had the time to fire.
type holdContext struct {
	context.Context
	cancel context.CancelCauseFunc
	hold   *Hold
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
	if ctx.hold.bound {
		_ = ctx.hold.parent.Err() // an outer hold reads its own clock
	}
	k := ctx.hold.claim
	if k.client.now() >= instant(k.ends.Load()) && ctx.Context.Err() == nil {
		_ = ctx.hold.ended() // which ends the context
	}
}

// holdKey finds the innermost hold of a context.
type holdKey struct{}

func (ctx *holdContext) Value(key any) any {
	if key == (holdKey{}) {
		return ctx.hold
	}
	return ctx.Context.Value(key)
}

// heldUnder returns the live hold on name that ctx descends from, if any.
func (c *Client) heldUnder(ctx context.Context, name string) *Hold {
	for {
		h, ok := ctx.Value(holdKey{}).(*Hold)
		if !ok {
			return nil
		}
		if h.claim.client == c && h.claim.spec.Name == name && h.ended() == nil {
			return h
		}
		ctx = h.parent
	}
}
