package baton

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/acquire"
	"github.com/batonlock/baton/internal/lease"
	"github.com/batonlock/baton/internal/resend"
)

// A Hold is one possession of a lock. Its methods are safe for concurrent use.
type Hold struct {
	claim *claim
	ctx   atomic.Pointer[holdContext] // made on first use

	// Guarded by claim.mu.
	parent   context.Context // the caller's, or its observer's
	mode     driver.Mode     // that its caller needs
	contexts []*holdContext  // that end with it: its own, and a group's
	unlocked bool            // it was unlocked while other holds on the claim went on
	outcome  error           // of that unlock
}

// A claim is what a hold shares with its re-entries.
type claim struct {
	client *Client
	lease  *lease.Lease
	first  Hold

	mu          sync.Mutex
	reentries   []*Hold     // that have not left; never changed in place
	observation Observation // until it is told of the end
	unlocking   unlocking
	token       string        // once it has been shown
	arriving    chan struct{} // a mutex for Arrive, made on first use
}

func (c *Client) newClaim(ctx context.Context, l *lease.Lease, mode driver.Mode) *claim {
	k := &claim{client: c, lease: l}
	k.first.claim, k.first.parent, k.first.mode = k, ctx, mode
	k.unlocking.idle.L = &k.mu
	return k
}

// holds returns the claim's holds that have not left. There is always one, since
// the last releases the claim instead. It needs k.mu.
func (k *claim) holds() []*Hold {
	if k.first.unlocked {
		return k.reentries
	}
	return append([]*Hold{&k.first}, k.reentries...)
}

// Ended implements lease.Holder.
func (k *claim) Ended(cause error) {
	k.endContexts(cause)
	k.observeEnd(cause)
}

// reenter returns one more hold on the claim, which ctx already holds.
func (k *claim) reenter(ctx context.Context, o *options) (*Hold, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch held := k.lease.Claim(); {
	case !o.reentrant:
		return nil, fmt.Errorf("%w: this context already holds the lock, and Reentrant is not given", ErrDeadlock)
	case held.Mode != driver.Exclusive && (o.mode != held.Mode || o.limit != held.Limit || o.permits > held.Permits):
		return nil, fmt.Errorf("%w: this context's %v hold does not cover the %v one that it would wait for", ErrDeadlock, held.Mode, o.mode)
	case k.unlocking.begun:
		return nil, ErrNotHeld // it was unlocked a moment ago
	}
	h := &Hold{claim: k, parent: ctx, mode: o.mode}
	k.reentries = append(slices.Clip(k.reentries), h)
	return h, nil
}

// Fence returns a number above that of every conflicting hold before this one.
// A resource that refuses a fence lower than one it has seen is safe even from
// a holder that was paused beyond its lease.
func (h *Hold) Fence() int64 { return h.claim.lease.Fence() }

// Token returns the secret with which any process can release or resume this
// hold. It is made of capital letters and digits. On a hot lock it may wait for
// the store to hear of the hold, whose Unlock then waits for the store too.
func (h *Hold) Token() string {
	k := h.claim
	k.client.session.Expose(k.lease.ID())
	k.mu.Lock()
	defer k.mu.Unlock()
	for k.token == "" && k.unlocking.sending {
		k.unlocking.idle.Wait()
	}
	if k.token == "" && k.unlocking.settled && k.unlocking.outcome == nil {
		// It is unlocked, so a dummy will do. The store may still show it as the holder, and let its real token resume it.
		k.token = acquire.NewID()
	}
	k.token = cmp.Or(k.token, k.lease.ID())
	return k.token
}

// Deadline returns the time before which nobody else can have the lock, unless
// it is unlocked. Each renewal moves it on. It is in the past once the lock is
// known to be gone.
func (h *Hold) Deadline() time.Time { return h.claim.lease.Deadline() }

// Name returns the name of the lock.
func (h *Hold) Name() string { return h.claim.lease.Name() }

// ended returns nil while the hold lasts, and then why it does not.
func (h *Hold) ended() error {
	k := h.claim
	cause := k.lease.Err()
	k.mu.Lock()
	defer k.mu.Unlock()
	if h.unlocked || errors.Is(cause, context.Canceled) {
		return ErrNotHeld
	}
	return cause
}

// Extend makes the hold last until at least d from now, within [HoldAtMost]. It
// never shortens it.
func (h *Hold) Extend(ctx context.Context, d time.Duration) error {
	err := cmp.Or(checkDuration("Extend", d, minLife), h.ended())
	if err == nil {
		err = resend.Do(ctx, func() error { return h.claim.lease.Extend(ctx, d) })
		err = cmp.Or(h.ended(), err)
	}
	return failed("extend", h.Name(), err)
}

// Downgrade makes an exclusive hold shared, with no gap, so that waiting readers
// get in and no writer does. The context, fence and token stay. Even after an
// error, the caller must not go on as the only holder.
func (h *Hold) Downgrade(ctx context.Context) error {
	return failed("downgrade", h.Name(), h.downgrade(ctx))
}

func (h *Hold) downgrade(ctx context.Context) error {
	k := h.claim
	if err := h.ended(); err != nil {
		return err
	}
	undo, err := h.share()
	if err != nil {
		return err
	}
	err = resend.Do(ctx, func() error { return k.client.session.Downgrade(ctx, k.lease.Claim()) })
	if errors.Is(err, ErrLost) {
		k.lease.Lose(err)
	} else if errors.Is(err, ErrUnsupported) {
		undo()
	}
	// An Unlock that overtook the request is no loss, whatever the store said.
	return cmp.Or(h.ended(), err)
}

// share marks the hold and its claim as shared, before the store lets readers in.
func (h *Hold) share() (undo func(), err error) {
	k := h.claim
	k.mu.Lock()
	defer k.mu.Unlock()
	needed, held := h.mode, k.lease.Claim().Mode
	if held == driver.Permit {
		return nil, fmt.Errorf("%w: permits cannot be downgraded", ErrInvalid)
	}
	if slices.ContainsFunc(k.holds(), func(other *Hold) bool { return other != h && other.mode != driver.Shared }) {
		return nil, fmt.Errorf("%w: another hold that was entered with this one still writes", ErrDeadlock)
	}
	h.mode = driver.Shared
	k.lease.SetMode(driver.Shared)
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		h.mode = needed
		k.lease.SetMode(held)
	}, nil
}
