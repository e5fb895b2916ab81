package baton

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/acquire"
)

// A Group is holds on several names, taken by [Client.LockAll].
type Group struct {
	client *Client
	holds  []*Hold         // in order of name
	parent context.Context // the caller's
	ctx    atomic.Pointer[holdContext]
}

// LockAll takes the locks on all the names, or on none. It waits for them one by
// one in sorted order, so callers cannot deadlock whatever order they give. [Wait]
// bounds the whole wait, and a [TTL] counts from its end.
func (c *Client) LockAll(ctx context.Context, names []string, opts ...Option) (*Group, error) {
	return c.lockAll(ctx, names, opts, acquire.Forever)
}

// TryLockAll is like LockAll, but returns [ErrBusy] at once unless [Wait] is given.
func (c *Client) TryLockAll(ctx context.Context, names []string, opts ...Option) (*Group, error) {
	return c.lockAll(ctx, names, opts, 0)
}

func (c *Client) lockAll(ctx context.Context, names []string, opts []Option, wait time.Duration) (*Group, error) {
	if len(names) == 0 {
		return nil, fmt.Errorf("baton: lock all: %w: no names", ErrInvalid)
	}
	names = slices.Clone(names)
	slices.Sort(names)
	names = slices.Compact(names)
	g := &Group{client: c, holds: make([]*Hold, len(names)), parent: ctx}
	if err := c.lock(ctx, names, g.holds, opts, wait); err != nil {
		return nil, err
	}
	return g, nil
}

// Context returns a context that ends as soon as that of any of the holds does.
func (g *Group) Context() context.Context {
	if ctx := g.ctx.Load(); ctx != nil {
		return ctx
	}
	return newHoldContext(&g.ctx, g.parent, false, g.holds)
}

// Hold returns the hold on name, for its token or to extend it. It returns nil
// for a name that is not in the group. Unlocking it ends the group's context.
func (g *Group) Hold(name string) *Hold { return holdOn(g.holds, name) }

// Fence returns the fence of the hold on name, or zero if there is none.
func (g *Group) Fence(name string) int64 {
	if h := g.Hold(name); h != nil {
		return h.Fence()
	}
	return 0
}

// Unlock unlocks every hold, as [Hold.Unlock] does, and joins their errors.
func (g *Group) Unlock(ctx context.Context) error {
	// Releases begin in order of name, so groups that share claims cannot deadlock.
	var errs []error
	releases := make([]pendingRelease, 0, len(g.holds))
	for _, h := range g.holds {
		if last, err := h.leave(); last {
			releases = append(releases, h.claim.beginRelease())
		} else if err != nil {
			errs = append(errs, failed("unlock", h.Name(), err))
		}
	}
	g.client.sendAll(ctx, releases)
	for i := range releases {
		releases[i].settle()
	}
	for i := range releases {
		if err := releases[i].report(); err != nil {
			errs = append(errs, failed("unlock", releases[i].claim.lease.Name(), err))
		}
	}
	return errors.Join(errs...)
}

// sendAll sends the releases at the same time, in one request if the store can.
func (c *Client) sendAll(ctx context.Context, releases []pendingRelease) {
	batched := c.open.Err() == nil && !slices.ContainsFunc(releases, func(r pendingRelease) bool { return r.tried || r.outcome != nil })
	if batched {
		batch := make([]driver.Request, len(releases))
		for i := range releases {
			batch[i].Claim, batch[i].How = releases[i].Claim, releases[i].how()
		}
		c.session.ReleaseAll(context.WithoutCancel(ctx), batch)
		for i := range releases {
			releases[i].tried, releases[i].err = true, batch[i].Err
		}
	}
	var requests sync.WaitGroup
	for i := range releases {
		if r := &releases[i]; !batched || errors.Is(r.err, ErrUnavailable) {
			requests.Go(func() { r.send(ctx) })
		}
	}
	requests.Wait()
}
