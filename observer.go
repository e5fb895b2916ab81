package baton

import (
	"context"
	"errors"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/lease"
)

// An Observer is told what a client does, for metrics and traces. Package
// otelbaton has one. Its methods may be called from any goroutine, and may use the client.
type Observer interface {
	// Waiting is called when a call starts to take a lock, in the mode "exclusive",
	// "shared" or "permit". It is not called for a re-entry or a Resume, and
	// only once for a call with [When].
	Waiting(ctx context.Context, name, mode string) Observation
	// RenewalFailed is called when a request to renew holds has failed. They last
	// until their deadlines, and the client tries again.
	RenewalFailed(err error)
}

// A PauseObserver is an [Observer] that also hears when a store has paused its grants, as
// Redis does after a restart. It does so at each such answer.
type PauseObserver interface {
	Paused(left time.Duration)
}

// An Observation follows one attempt. It gets either Failed, or Held and then Ended.
type Observation interface {
	Failed(err error)
	// Held returns the context whose values the hold's context gets. It must be
	// the one given to Waiting, or be derived from it.
	Held(fence int64) context.Context
	// Ended gets nil after an unlock, or what matches [ErrLost], [ErrClosed] or [ErrUnreleased].
	Ended(cause error)
}

// WithObserver has the client report to o.
func WithObserver(o Observer) ClientOption {
	return func(c *Client) { c.observer = o }
}

// observe returns an observation for each of the names, or nil if nobody observes.
func (c *Client) observe(ctx context.Context, names []string, mode driver.Mode) (observations []Observation) {
	if c.observer == nil {
		return nil
	}
	for _, name := range names {
		observations = append(observations, c.observer.Waiting(ctx, name, mode.String()))
	}
	return observations
}

// startObserving tells the observation of the hold, which a condition's test may have used already.
func (k *claim) startObserving(observation Observation) {
	parent := observation.Held(k.lease.Fence())
	k.mu.Lock()
	k.first.parent, k.observation = parent, observation
	k.mu.Unlock()
	if cause := k.lease.Err(); cause != nil { // it may have ended before there was an observation to tell
		k.observeEnd(cause)
	}
}

// observeEnd is called when the lease ends by anything but this client's Unlock.
func (k *claim) observeEnd(cause error) {
	if observation := k.takeObservation(); observation != nil {
		if k.releasedByToken(cause) {
			cause = nil
		}
		go observation.Ended(cause) // no observer may delay the loss of another hold
	}
}

// releasedByToken reports whether the cause is most likely another client's Unlock: the store
// no longer has a TTL hold whose token was given out.
func (k *claim) releasedByToken(cause error) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	ranOut := errors.Is(cause, lease.ErrExpired) || errors.Is(cause, lease.ErrMaximum)
	return k.token != "" && k.lease.Claim().Fixed && errors.Is(cause, ErrLost) && !ranOut
}

// takeObservation returns the claim's observation to the first who would end it.
func (k *claim) takeObservation() Observation {
	if k.client.observer == nil {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	observation := k.observation
	k.observation = nil
	return observation
}
