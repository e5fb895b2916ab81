package driver

import (
	"context"
	"time"
)

// A Batcher is a Session that serves claims on several distinct names in one
// request. The client uses it for LockAll, which otherwise costs a goroutine for
// each name. Each element has its own result, and none depends on another's.
type Batcher interface {
	// TryAll is Acquire without queueing. It sets Status and Err.
	TryAll(ctx context.Context, batch []Request)
	// ReleaseAll is Release. It sets Err.
	ReleaseAll(ctx context.Context, batch []Request)
}

// A Request is one element of a Batcher's batch.
type Request struct {
	Claim Claim
	How   Leave // of a release

	Status Status
	Err    error
}

// A Passer is a Session that lets a client pass a hot lock from one of its waiters to the
// next, and tell the store afterwards. Every claim here is this session's, and is exclusive,
// not Fixed, and without a minimum hold.
type Passer interface {
	// QueueAll is Acquire with queueing, for claims on one name, in order. It sets Status and
	// Err. It should leave no other claim between them.
	QueueAll(ctx context.Context, batch []Request)
	// Pass takes the steps of p atomically. It is idempotent. If p has a Holder, and that is
	// gone or has others than Done ahead of it, Pass changes nothing and returns ErrLost. So
	// it does if the Holder is revoked.
	Pass(ctx context.Context, p Pass) (Reservation, error)
}

// A Pass says how far a client has passed a lock on.
type Pass struct {
	Name string
	// Done leave the queue, if they are in it, with no grant between them.
	Done []Claim
	// Holder then holds, with the Fence given here, and for its Life at least. With no Done,
	// it must hold with that fence already. If its ID is empty, the waiters that fit are
	// granted instead, as after a Release.
	Holder Claim
	// Next are waiters, in order, for which fences are wanted.
	Next []Claim
}

// A Reservation is the answer to a Pass. A store may always return the zero one.
type Reservation struct {
	// Fences are for as many of Next as wait right behind the holder. They rise, from above
	// the holder's to below that of every later grant to a claim behind them.
	Fences []int64
	// Until is a time, as in Grant, before which the store keeps those claims as waiters. One
	// that it grants meanwhile stays that long too, or else for its Life.
	Until time.Time
	// Rivals says that another session's claim waits behind them.
	Rivals bool
}

// A ReservationListener is a Listener that can hear of a reservation along with a grant,
// which saves the round trip of asking for it.
type ReservationListener interface {
	// GrantedWith is Granted, for an exclusive claim. next are the ids of the waiters right behind
	// it, which the store keeps for as long as span says. The fences after its own are theirs, one
	// by one. rivals is as in Reservation.
	GrantedWith(id string, fence int64, span time.Duration, next []string, rivals bool)
}

// An Examiner is a Session that can check its servers' settings, for baton
// doctor. That finds out by itself whether locks are refused, by taking one.
type Examiner interface {
	Examine(ctx context.Context) []Finding
}

// A Finding is the result of one check. Any but an OK one has a remedy.
type Finding struct {
	Level  Level
	Check  string
	Detail string
	Remedy string
}

// A Level says how much a Finding matters.
type Level string

// The levels, from best to worst.
const (
	OK   Level = "ok"
	Warn Level = "warn" // locks work, but a fault or a delay is likelier
	Fail Level = "fail" // locks would be refused
)
