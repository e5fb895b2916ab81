package baton

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/batonlock/baton/driver"
)

// together calls do for 0 to n-1 at once.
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

// tryAll tries each name once, all at the same time. The hold is nil for a name
// that it did not get, whatever the reason.
func (c *Client) tryAll(ctx context.Context, names []string, t terms) []*Hold {
	t.wait = 0
	holds := make([]*Hold, len(names))
	session, ok := c.session.(driver.Batcher)
	if !ok || c.observer != nil || ctx.Err() != nil || slices.ContainsFunc(names, func(name string) bool { return c.heldUnder(ctx, name) != nil }) {
		together(len(names), func(i int) { holds[i], _ = c.acquire(ctx, &claim{client: c, terms: t}, names[i]) })
		return holds
	}

	claims, batch := make([]*claim, 0, len(names)), make([]driver.Request, 0, len(names))
	for _, name := range names {
		k := &claim{client: c, terms: t}
		if k.describe(ctx, name); c.admit(k) != nil {
			break
		}
		defer c.pending.Done()
		claims, batch = append(claims, k), append(batch, driver.Request{Claim: k.spec})
	}
	sent := c.now()
	session.TryAll(ctx, batch)

	var missed []int
	for i, k := range claims {
		r := &batch[i]
		if r.Err = c.answered(ctx, k, sent, r.Status, r.Err); r.Err == nil && r.Status.Fence != 0 {
			holds[i] = &k.hold
		} else {
			missed = append(missed, i)
		}
	}
	together(len(missed), func(j int) { c.abandon(claims[missed[j]], cmp.Or(batch[missed[j]].Err, ErrBusy)) })
	return holds
}

// unlockAll unlocks the holds, all at the same time. They are in order of name, so
// that groups which share claims cannot deadlock on their mutexes.
func (c *Client) unlockAll(ctx context.Context, holds []*Hold) error {
	errs := make([]error, len(holds))
	session, ok := c.session.(driver.Batcher)
	if !ok || slices.ContainsFunc(holds, func(h *Hold) bool { return h.ended() != nil }) {
		together(len(holds), func(i int) { errs[i] = holds[i].Unlock(ctx) })
		return errors.Join(errs...)
	}

	claims, batch := make([]*claim, 0, len(holds)), make([]driver.Request, 0, len(holds))
	for i, h := range holds {
		k := h.claim
		if last, err := h.leave(); !last {
			errs[i] = failed("unlock", k.spec.Name, err)
			continue
		}
		k.releasing.Lock()
		defer k.releasing.Unlock()
		if k.released {
			errs[i] = failed("unlock", k.spec.Name, k.outcome)
			continue
		}
		spec, how := k.letGo()
		claims, batch = append(claims, k), append(batch, driver.Request{Claim: spec, How: how})
	}
	ctx = context.WithoutCancel(ctx)
	session.ReleaseAll(ctx, batch)

	var doubtful []*driver.Request
	for i, k := range claims {
		if r := &batch[i]; errors.Is(r.Err, ErrUnavailable) || k.tried && errors.Is(r.Err, ErrNotHeld) {
			doubtful = append(doubtful, r)
		}
	}
	together(len(doubtful), func(i int) { doubtful[i].Err = c.remove(ctx, doubtful[i].Claim, doubtful[i].How, true) })
	for i, k := range claims {
		errs = append(errs, failed("unlock", k.spec.Name, k.conclude(batch[i].Claim, batch[i].How, batch[i].Err)))
	}
	return errors.Join(errs...)
}
