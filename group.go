package baton

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// A Group is holds on several names, taken by [Client.LockAll].
type Group struct {
	names []string // sorted
	holds []*Hold  // the context of each descends from the one before
}

// LockAll takes the locks on all the names, or on none. It waits for them one by
// one in sorted order, so callers cannot deadlock whatever order they give. [Wait]
// bounds the whole wait, and a [TTL] counts from its end.
func (c *Client) LockAll(ctx context.Context, names []string, opts ...Option) (*Group, error) {
	return c.lockAll(ctx, names, opts, true)
}

// TryLockAll is like LockAll, but returns [ErrBusy] at once unless [Wait] is given.
func (c *Client) TryLockAll(ctx context.Context, names []string, opts ...Option) (*Group, error) {
	return c.lockAll(ctx, names, opts, false)
}

func (c *Client) lockAll(ctx context.Context, names []string, opts []Option, waits bool) (*Group, error) {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) == 0 {
		return nil, fmt.Errorf("baton: lock all: %w: no names", ErrInvalid)
	}
	var t terms
	optsErr := t.apply(opts)
	for _, name := range names {
		if err := join(checkName(name), optsErr); err != nil {
			return nil, failed("lock", name, err)
		}
	}
	if !waits && t.wait == forever {
		t.wait = 0
	}
	for start := time.Now(); ; {
		g := &Group{names: names}
		err := g.take(ctx, c, &t, opts, start)
		if err == nil {
			return g, nil
		}
		g.giveBack(ctx)
		// One that was lost during the wait for another is worth a new start.
		if !errors.Is(err, ErrLost) || ctx.Err() != nil || t.wait == 0 {
			return nil, because(err, ctx.Err())
		}
		if t.wait != forever && time.Since(start) >= t.wait {
			t.wait = 0 // one last try
		}
	}
}

func (g *Group) take(ctx context.Context, c *Client, t *terms, opts []Option, start time.Time) error {
	if t.wait != 0 && len(g.names) > 1 {
		g.grab(ctx, c, opts)
	}
	if err := g.await(ctx, c, t, opts, start); err != nil {
		return err
	}
	if t.fixed && time.Since(start) > margin(t.life) {
		for _, h := range g.holds[:len(g.holds)-1] {
			if !h.first() {
				continue
			}
			if err := h.Extend(ctx, t.life); err != nil {
				return err
			}
		}
	}
	return g.ended()
}

// grab tries all the names at once, which takes one round trip if they are free.
// It keeps only those before the first that it missed, so as to wait in order.
func (g *Group) grab(ctx context.Context, c *Client, opts []Option) {
	opts = append(slices.Clip(opts), Wait(0))
	holds := make([]*Hold, len(g.names))
	together(len(holds), func(i int) { holds[i], _ = c.Lock(ctx, g.names[i], opts...) }) // await meets the error again
	for ; len(holds) > 0 && holds[0] != nil; holds = holds[1:] {
		g.add(ctx, holds[0])
	}
	if early := slices.DeleteFunc(holds, func(h *Hold) bool { return h == nil }); len(early) > 0 {
		(&Group{holds: early}).giveBack(ctx)
	}
}

// await takes the remaining names in order, unless one that it has is lost.
func (g *Group) await(ctx context.Context, c *Client, t *terms, opts []Option, start time.Time) error {
	for _, name := range g.names[len(g.holds):] {
		waitCtx, interrupt := context.WithCancel(ctx)
		stop := func() bool { return false }
		if len(g.holds) > 0 {
			stop = context.AfterFunc(g.Context(), interrupt)
		}
		left := Option(nil)
		if t.wait != forever {
			left = Wait(max(t.wait-time.Since(start), 0))
		}
		h, err := c.Lock(waitCtx, name, append(slices.Clip(opts), left)...)
		stop()
		interrupt()
		if err != nil {
			return cmp.Or(g.ended(), err)
		}
		g.add(ctx, h)
	}
	return nil
}

func (g *Group) add(ctx context.Context, h *Hold) {
	h.parent = ctx
	if len(g.holds) > 0 {
		h.parent, h.bound = g.Context(), true
	}
	g.holds = append(g.holds, h)
}

// together calls do for 0 to n-1 at once, so that the store can batch the requests.
func together(n int, do func(i int)) {
	var others sync.WaitGroup
	for i := 1; i < n; i++ {
		others.Go(func() { do(i) })
	}
	if n > 0 {
		do(0)
	}
	others.Wait()
}

func (g *Group) ended() error {
	for _, h := range g.holds {
		if err := h.ended(); err != nil {
			return failed("lock", h.claim.spec.Name, err)
		}
	}
	return nil
}

// first reports whether h took its claim, as opposed to entering it again.
func (h *Hold) first() bool { return h == &h.claim.hold }

// giveBack undoes a take that failed, minimum holds included. Once ctx has ended
// it waits only briefly, whatever the store does.
func (g *Group) giveBack(ctx context.Context) {
	for _, h := range g.holds {
		if h.first() {
			h.claim.unused = true
		}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = g.Unlock(ctx) // what fails is retried in the background
	}()
	select {
	case <-done:
	case <-ctx.Done():
		awaitFor(done, abandonWait)
	}
}

// Context returns a context that ends as soon as that of any of the holds does.
func (g *Group) Context() context.Context { return g.holds[len(g.holds)-1].Context() }

// Hold returns the hold on name, for its token or to extend it. It returns nil
// for a name that is not in the group. Unlocking it ends the group's context.
func (g *Group) Hold(name string) *Hold {
	if i, found := slices.BinarySearch(g.names, name); found {
		return g.holds[i]
	}
	return nil
}

// Fence returns the fence of the hold on name, or zero if there is none.
func (g *Group) Fence(name string) int64 {
	if h := g.Hold(name); h != nil {
		return h.Fence()
	}
	return 0
}

// Unlock unlocks every hold, as [Hold.Unlock] does, and joins their errors.
func (g *Group) Unlock(ctx context.Context) error {
	errs := make([]error, len(g.holds))
	together(len(errs), func(i int) { errs[i] = g.holds[i].Unlock(ctx) })
	return errors.Join(errs...)
}
