package redisstore

import (
	"context"
	"time"

	"github.com/batonlock/baton/internal/groupcommit"
)

const (
	// maxBatch bounds how long one call keeps Redis from its other clients, and
	// lets Redis run one batch while the client wakes the callers of another.
	maxBatch = 96
	// Two calls in flight keep a near server and its client busy, and a third does
	// if it has worthSending operations. A far server gets one more for each
	// perCall of its round trip.
	minInFlight  = 2
	maxInFlight  = 16
	worthSending = 32
	perCall      = 150 * time.Microsecond
	// stalled is the time after which the calls in flight no longer hold back
	// another, since their connections may be dead.
	stalled = 50 * time.Millisecond

	// go-redis cannot be interrupted during I/O, so a caller that can be cancelled
	// leaves it to a sender, at the cost of two thread wake-ups. That shows only in
	// a tight loop on a near server: hotStreak calls, each within hotGap of the one
	// before. There the caller does the I/O itself, and hotTimeout bounds how late
	// it can be for a cancellation.
	hotStreak  = 16
	hotGap     = 2 * time.Millisecond
	hotTimeout = 250 * time.Millisecond
)

type batcher = groupcommit.Committer[*op]

func newBatcher(open context.Context, send func(ops []*op, hasty bool)) *batcher {
	streak := 0
	return groupcommit.New(groupcommit.Config[*op]{
		Commit:   func(ctx context.Context, ops []*op) { send(ops, ctx.Done() != nil) },
		MaxBatch: maxBatch,
		Room:     hasRoom,
		Inline: func(l groupcommit.Load) bool {
			if streak++; l.SinceLast > hotGap || l.InFlight > minInFlight {
				streak = 0
			}
			return streak > hotStreak
		},
		Closed: open.Done(),
	})
}

func hasRoom(l groupcommit.Load) bool {
	return l.InFlight < min(minInFlight+int(l.RoundTrip/perCall), maxInFlight) || l.SinceLast > stalled ||
		l.InFlight == minInFlight && l.Waiting >= worthSending
}

var started = time.Now()

// clock reads the monotonic clock alone, at half the cost of time.Now.
func clock() time.Duration { return time.Since(started) }
