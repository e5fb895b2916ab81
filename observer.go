package baton

import (
	"context"
	"errors"
)

// An Observer is told what a client does, for metrics and traces. Package
// otelbaton has one. Its methods may be called from any goroutine.
type Observer interface {
	// Waiting is called when a call starts to take a lock, in the mode "exclusive",
	// "shared" or "permit". It is not called for a re-entry or a Resume.
	Waiting(ctx context.Context, name, mode string) Observation
	// RenewalFailed is called when a request to renew holds has failed. They last
	// until their deadlines, and the client tries again.
	RenewalFailed(err error)
}

// An Observation follows one attempt. It gets either Failed, or Held and then Ended.
type Observation interface {
	Failed(err error)
	// Held returns the context whose values the hold's context gets. It must be
	// the one given to Waiting, or be derived from it.
	Held(fence int64) context.Context
	// Ended gets nil after an unlock, or what matches [ErrLost] or [ErrClosed].
	Ended(cause error)
}

// WithObserver has the client report to o.
func WithObserver(o Observer) ClientOption {
	return func(c *Client) { c.observer = o }
}

// observe is take, under the eyes of the client's observer.
func (c *Client) observe(ctx context.Context, k *claim) error {
	o := c.observer.Waiting(ctx, k.spec.Name, k.spec.Mode.String())
	if err := c.take(ctx, k); err != nil {
		o.Failed(err)
		return err
	}
	k.hold.parent = o.Held(k.spec.Fence)
	c.mu.Lock()
	defer c.mu.Unlock()
	if k.observation = o; k.cause != nil {
		k.reportEnd()
	}
	return nil
}

// reportEnd tells the observer of an end that Unlock did not cause. Client.mu is
// held, and no observer may delay a loss.
func (k *claim) reportEnd() {
	if k.observation != nil && !errors.Is(k.cause, context.Canceled) {
		go k.observation.Ended(k.cause)
		k.observation = nil
	}
}

// reportUnlock tells the observer how the first Unlock went.
func (k *claim) reportUnlock() {
	if k.client.observer == nil {
		return
	}
	k.client.mu.Lock()
	o := k.observation
	k.observation = nil
	k.client.mu.Unlock()
	if o != nil {
		o.Ended(k.outcome)
	}
}
