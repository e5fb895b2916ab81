// Package driver is the contract between package baton and its stores.
// Programs that only take locks do not need it.
//
// A store keeps one ordered queue of claims for each name. A claim holds when
// it fits with every claim ahead of it. Validation, waiting, resending, renewal
// and loss belong to the client, so no method here waits for a lock. Package queue
// implements the rule for any store that can update one row atomically, and
// package drivertest checks a store against this contract.
package driver

import (
	"context"
	"iter"
	"time"
)

const (
	// DefaultLease is the lease of a hold that names none.
	DefaultLease = 15 * time.Second
	// WaiterLife is how long a waiting claim outlives its session's last request.
	WaiterLife = 3 * time.Second
	// Heartbeat is the longest Status.Recheck of a store that uses WaiterLife.
	Heartbeat = 900 * time.Millisecond
	// MaxPause is the longest Status.Pause, which even a try waits out.
	MaxPause = 2 * time.Minute
)

// A Store describes where locks are kept. It owns no resources; its sessions do.
type Store interface {
	// Open starts one client's session. It must not block.
	Open(Listener) Session
}

// A Session is one client's link to a store. Its methods are safe for
// concurrent use, return soon after their context ends, and take bounded time
// without one. They are idempotent on Claim.ID. An error that matches
// ErrUnavailable leaves the outcome unknown, and the client may ask again.
type Session interface {
	// Acquire grants the claim if it fits. If not, and queue is set, the claim
	// joins the queue or keeps its place. A claim that already holds gets its
	// full Life again, and keeps its fence. Its MinHold counts from the first
	// Acquire that reported the grant, and no later one restarts it. ErrLost
	// means that this id can hold no more.
	Acquire(ctx context.Context, c Claim, queue bool) (Status, error)

	// Renew raises the deadlines of holding claims, and never lowers one. It
	// sets Until or Err in every element. So that a slow server does not hold up
	// the rest of a batch, its claims may get ErrUnavailable early.
	Renew(ctx context.Context, batch []Renewal)

	// Release takes the claim out of its queue, and grants those that then fit.
	// A minimum hold stays. It returns ErrNotHeld if the claim was not holding,
	// and ErrRevoked if it was but had been revoked. When a token is released,
	// only Name and ID are set. Any session can release any claim.
	Release(ctx context.Context, c Claim, how Leave) error

	// Downgrade makes an exclusive hold shared, with no gap and the same fence.
	// It returns ErrLost if the claim does not hold.
	Downgrade(ctx context.Context, c Claim) error

	// Revoke marks a holding claim so that it cannot renew, drops its minimum
	// hold, and tells its session. It removes the claim if that is Fixed or has
	// let go, or if now is set. A claim that is not there is no error.
	Revoke(ctx context.Context, c Claim, now bool) error

	// Inspect returns the live claims on name.
	Inspect(ctx context.Context, name string) (Queue, error)

	// List yields the queues that are in use and whose names start with prefix.
	List(ctx context.Context, prefix string) iter.Seq2[Queue, error]

	// Probe is called about twice a second while the client has holds. A store
	// that must look to learn that holds are in danger looks here, and tells
	// the Listener.
	Probe(ctx context.Context)

	// Close frees the session's resources. It releases nothing: every claim
	// stands until its deadline.
	Close() error
}

// A Listener hears of changes to a session's claims. Its methods do not block,
// and ignore ids that they do not know. A notification may be late or repeated.
// A fault may lose one if Status.Recheck makes up for that, but a healthy store sends all.
type Listener interface {
	// Granted says that a waiting claim now holds, until span after the moment
	// when it joined the queue. It saves the round trip that Check costs.
	Granted(id string, fence int64, span time.Duration)
	// Check makes the client call Acquire for a waiting claim, or Renew for a
	// holding one, at once.
	Check(id string)
	// CheckName is Check for the first waiter on name, and then for each next
	// one until one is refused. It suits a store that keeps no queue.
	CheckName(name string)
	// CheckAll is Check for every hold, and for the first waiter on each name.
	CheckAll()
}

// A Grant is the proof that a claim holds.
type Grant struct {
	// Fence is positive, and above that of every conflicting hold before.
	Fence int64
	// Until is a reading of this process's monotonic clock before which the
	// store keeps the claim. It counts from when the request was sent, and
	// leaves out any minimum hold.
	Until time.Time
}

// Status is the answer to Acquire.
type Status struct {
	// Grant is zero unless the claim holds.
	Grant
	// Holders are some of those in the way.
	Holders []Entry
	// Ticket orders the waiting claims on a name. It changes if the claim lost
	// its place. A store that keeps no order leaves it zero.
	Ticket int64
	// Recheck, unless zero, is how soon the client must call Acquire again for
	// its first waiter on this name. That call keeps all of the session's
	// waiters on the name alive. It is no later than the end of a holder in the
	// way. If such an end comes closer than the first waiter was told, as when a
	// holder lets go and its minimum hold stays, the store calls Listener.Check.
	Recheck time.Duration
	// Pause, unless zero, is how long the store will grant nothing, and
	// PauseReason says why.
	Pause       time.Duration
	PauseReason string
}

// A Renewal is one element of Session.Renew.
type Renewal struct {
	// Claim is the hold. Its MinHold is what remains of it.
	Claim Claim
	// For is how long from now the claim must live. Zero only checks it.
	For time.Duration
	// Left is how long the holder still counts on it. A store that has
	// forgotten the claim, and can safely put it back, needs this.
	Left time.Duration

	// Until is the new deadline, as in Grant.
	Until time.Time
	// Err matches ErrRevoked if the claim is revoked, and ErrLost if it is gone.
	Err error
}

// Leave qualifies a Release.
type Leave struct {
	// Unused says that no caller ever had the hold, so no minimum hold stays.
	Unused bool
	// Unsure says that a request for this claim may still be on its way. The
	// store must not let it bring the claim back.
	Unsure bool
}
