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
	client *Client
	names  []string // sorted
	holds  []*Hold

	mu     sync.Mutex
	linked int // so many holds have a context that descends from the one before
}

// LockAll takes the locks on all the names, or on none. It waits for them one by
// one in sorted order, so callers cannot deadlock whatever order they give. [Wait]
// bounds the whole wait, and a [TTL] counts from its end.
func (c *Client) LockAll(ctx context.Context, names []string, opts ...Option) (*Group, error) {
	return c.lockAll(ctx, names, opts, forever)
}

// TryLockAll is like LockAll, but returns [ErrBusy] at once unless [Wait] is given.
func (c *Client) TryLockAll(ctx context.Context, names []string, opts ...Option) (*Group, error) {
	return c.lockAll(ctx, names, opts, 0)
}

func (c *Client) lockAll(ctx context.Context, names []string, opts []Option, wait time.Duration) (*Group, error) {
	names = slices.Clone(names)
	slices.Sort(names)
	names = slices.Compact(names)
	if len(names) == 0 {
		return nil, fmt.Errorf("baton: lock all: %w: no names", ErrInvalid)
	}
	t := terms{wait: wait}
	optsErr := t.apply(opts)
	for _, name := range names {
		if err := join(checkName(name), optsErr); err != nil {
			return nil, failed("lock", name, err)
		}
	}
	for start := time.Now(); ; {
		g := &Group{client: c, names: names, holds: make([]*Hold, 0, len(names))}
		err := g.take(ctx, t, start)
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

func (g *Group) take(ctx context.Context, t terms, start time.Time) error {
	if t.wait != 0 && len(g.names) > 1 {
		g.grab(ctx, t)
	}
	if err := g.await(ctx, t, start); err != nil {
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
func (g *Group) grab(ctx context.Context, t terms) {
	holds := g.client.tryAll(ctx, g.names, t) // await meets any error again
	for ; len(holds) > 0 && holds[0] != nil; holds = holds[1:] {
		g.add(ctx, holds[0])
	}
	if early := slices.DeleteFunc(holds, func(h *Hold) bool { return h == nil }); len(early) > 0 {
		(&Group{client: g.client, holds: early}).giveBack(ctx)
	}
}

// await takes the remaining names in order, unless one that it has is lost.
func (g *Group) await(ctx context.Context, t terms, start time.Time) error {
	for _, name := range g.names[len(g.holds):] {
		waitCtx, interrupt := context.WithCancel(ctx)
		stop := func() bool { return false }
		if len(g.holds) > 0 {
			stop = context.AfterFunc(g.Context(), interrupt)
		}
		k := &claim{client: g.client, terms: t}
		if t.wait != forever {
			k.terms.wait = max(t.wait-time.Since(start), 0)
		}
		h, err := g.client.acquire(waitCtx, k, name)
		stop()
		interrupt()
		if err != nil {
			return cmp.Or(g.ended(), failed("lock", name, err))
		}
		g.add(ctx, h)
	}
	return nil
}

func (g *Group) add(ctx context.Context, h *Hold) {
	h.parent = ctx
	g.holds = append(g.holds, h)
}

// chain links the holds and returns them. It is put off until a caller can see
// their contexts, which many never ask for.
func (g *Group) chain() []*Hold {
	g.mu.Lock()
	defer g.mu.Unlock()
	for ; g.linked+1 < len(g.holds); g.linked++ {
		h := g.holds[g.linked+1]
		h.parent, h.bound = g.holds[g.linked].Context(), true
	}
	return g.holds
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
func (g *Group) Context() context.Context { return g.chain()[len(g.holds)-1].Context() }

// Hold returns the hold on name, for its token or to extend it. It returns nil
// for a name that is not in the group. Unlocking it ends the group's context.
func (g *Group) Hold(name string) *Hold {
	if i, found := slices.BinarySearch(g.names, name); found {
		return g.chain()[i]
	}
	return nil
}

// Fence returns the fence of the hold on name, or zero if there is none.
func (g *Group) Fence(name string) int64 {
	if i, found := slices.BinarySearch(g.names, name); found {
		return g.holds[i].Fence()
	}
	return 0
}

// Unlock unlocks every hold, as [Hold.Unlock] does, and joins their errors.
func (g *Group) Unlock(ctx context.Context) error { return g.client.unlockAll(ctx, g.holds) }
