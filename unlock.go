package baton

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/lease"
	"github.com/batonlock/baton/internal/release"
	"github.com/batonlock/baton/internal/resend"
	"github.com/batonlock/baton/internal/times"
)

// unlocking is how far a claim's release has come. claim.mu guards it.
type unlocking struct {
	begun   bool      // no hold can be added
	sending bool      // one Unlock is at the store, and the others wait for idle
	idle    sync.Cond // on claim.mu
	tried   bool      // a release may have reached the store
	settled bool      // outcome is final
	outcome error
}

// Unlock ends the hold's context and releases the lock. It works even if ctx
// has ended, and is safe to repeat. It returns [ErrLost] if the lock was lost
// first, and [ErrUnreleased] if the store did not confirm the release.
func (h *Hold) Unlock(ctx context.Context) error {
	last, err := h.leave()
	if last {
		err = h.claim.release(ctx)
	}
	return failed("unlock", h.Name(), err)
}

// leave ends h alone, unless it is the last hold on its claim.
func (h *Hold) leave() (last bool, outcome error) {
	k := h.claim
	cause := k.lease.Err()
	k.mu.Lock()
	switch {
	case h.unlocked:
	case len(k.holds()) == 1:
		last, k.unlocking.begun = true, true
	default:
		h.unlocked = true
		k.reentries = slices.DeleteFunc(slices.Clone(k.reentries), func(other *Hold) bool { return other == h })
		if errors.Is(cause, ErrLost) {
			h.outcome = cause
		}
	}
	outcome = h.outcome
	k.mu.Unlock()
	if !last {
		h.endContexts(cause)
	}
	return last, outcome
}

// leaveAll undoes the holds of a call that has failed, and clears them.
func leaveAll(holds []*Hold) {
	for _, h := range holds {
		if h == nil {
			continue
		}
		if last, _ := h.leave(); last {
			go func() { _ = h.claim.release(context.Background()) }()
		}
	}
	clear(holds)
}

// release ends every hold on the claim, and takes it out of the store.
func (k *claim) release(ctx context.Context) error {
	r := k.beginRelease()
	r.send(ctx)
	r.settle()
	return r.report()
}

// A pendingRelease is one Unlock of a claim. Its steps are send, settle and report.
type pendingRelease struct {
	claim *claim
	lease.ReleaseInfo
	tried, settled bool  // by earlier calls
	unused         bool  // no caller had the hold
	outcome        error // a loss, which stands whatever the store says
	err            error // from the store
}

// beginRelease ends the claim's contexts before the store can pass the lock on. Other
// calls for the claim then wait for settle.
func (k *claim) beginRelease() pendingRelease {
	cause := k.lease.Stop()
	k.endContexts(cause)

	u := &k.unlocking
	k.mu.Lock()
	for u.begun = true; u.sending; {
		u.idle.Wait()
	}
	u.sending = true
	r := pendingRelease{claim: k, ReleaseInfo: k.lease.ReleaseInfo(), tried: u.tried, settled: u.settled, outcome: u.outcome}
	k.mu.Unlock()

	switch {
	case r.tried:
	case errors.Is(cause, ErrLost):
		r.outcome = cause
		if resumed := k.client.leases.Find(r.Claim.Name, r.Claim.ID); resumed != nil {
			resumed.Lose(errGone) // it is the same claim in the store
		}
	case errors.Is(cause, ErrClosed) && time.Until(k.lease.Deadline()) <= 0:
		r.outcome = lease.ErrUnrenewed
	}
	return r
}

func (r *pendingRelease) how() driver.Leave { return driver.Leave{Unused: r.unused, Unsure: r.Unsure} }

func (r *pendingRelease) send(ctx context.Context) {
	if r.settled {
		return
	}
	ctx = context.WithoutCancel(ctx)
	if r.outcome != nil {
		// The answer is known, so a store that is down is not worth waiting for.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, resend.Limit)
		defer cancel()
	}
	r.err = release.Send(ctx, r.claim.client.releaseClaim, r.Claim, r.how(), r.tried)
}

// settle records the store's answer, and leaves a release that failed to the retrier.
func (r *pendingRelease) settle() {
	k := r.claim
	switch {
	case release.Unsettled(r.Claim, r.err):
		// A renewal that comes late can add a lease to what the store had.
		k.client.releases.Add(r.Claim, r.how(), times.Later(r.Lapses, time.Now()).Add(driver.DefaultLease))
		r.settled = r.outcome != nil
	case errors.Is(r.err, ErrNotHeld):
		r.settled, r.outcome = true, cmp.Or(r.outcome, errGone)
	default:
		r.settled, r.outcome = true, cmp.Or(r.outcome, r.err)
	}
	u := &k.unlocking
	k.mu.Lock()
	defer k.mu.Unlock()
	u.sending, u.tried, u.settled, u.outcome = false, true, r.settled, r.outcome
	u.idle.Broadcast()
}

// report tells the observer how the first Unlock went, and returns this one's result.
func (r *pendingRelease) report() error {
	result := r.outcome
	if !r.settled {
		result = fmt.Errorf("%w: %w", ErrUnreleased, r.err)
	}
	if observation := r.claim.takeObservation(); observation != nil {
		observation.Ended(result)
	}
	return result
}

// releaseClaim is the session's Release, which also works after Close.
func (c *Client) releaseClaim(ctx context.Context, claim driver.Claim, how driver.Leave) error {
	if c.open.Err() == nil {
		return c.session.Release(ctx, claim, how)
	}
	<-c.closed // by then the store has heard of a turn that was under way
	session := c.store.Open(c.listener())
	defer session.Close()
	return session.Release(ctx, claim, how)
}
