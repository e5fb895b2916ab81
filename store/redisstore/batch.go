package redisstore

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/driver"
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
	// linger is how long a cancelled caller still waits for its reply. A known
	// outcome is much cheaper to undo.
	linger = 15 * time.Millisecond

	// go-redis cannot be interrupted during I/O, so a caller that can be cancelled
	// leaves it to a sender, at the cost of two thread wake-ups. That shows only in
	// a tight loop on a near server: hotStreak calls, each within hotGap of the one
	// before. There the caller does the I/O itself, and hotTimeout bounds how late
	// it can be for a cancellation.
	hotStreak  = 16
	hotGap     = 2 * time.Millisecond
	hotTimeout = 250 * time.Millisecond
)

// A batcher does group commit: operations are sent at once while few calls are
// in flight, and otherwise share the next call.
type batcher struct {
	send   func(ops []*op, hasty bool)
	open   context.Context // idle senders end with it
	idle   chan *batch     // hands work to an idle sender
	idlers atomic.Int32

	mu        sync.Mutex
	waiting   []*batch
	inFlight  int
	lastSent  time.Duration
	streak    int
	roundTrip time.Duration // near the least that was seen lately
}

type batch struct {
	ops  []*op
	done chan struct{}
}

var started = time.Now()

// clock reads the monotonic clock alone, at half the cost of time.Now.
func clock() time.Duration { return time.Since(started) }

func (b *batcher) init(open context.Context, send func(ops []*op, hasty bool)) {
	b.open, b.send, b.idle = open, send, make(chan *batch)
}

// submit sends o, and waits for its result unless ctx ends first.
func (b *batcher) submit(ctx context.Context, o *op) error {
	now, cancellable := clock(), ctx.Done() != nil
	b.mu.Lock()
	if b.streak++; now-b.lastSent > hotGap || b.inFlight > minInFlight {
		b.streak = 0
	}
	room := b.reserve(now)
	if room && len(b.waiting) == 0 && (!cancellable || b.streak > hotStreak) {
		b.mu.Unlock()
		b.send([]*op{o}, cancellable)
		b.start(b.finish(clock() - now))
		return nil
	}
	mine := b.join(o)
	var next *batch
	if room {
		next = b.take()
	}
	b.mu.Unlock()
	b.start(next)
	return mine.await(ctx)
}

// A member is one of several operations that are sent together.
type member struct {
	op      *op
	err     error // why it cannot be sent
	batcher *batcher
	batch   *batch
}

// submitAll sends the members that are b's, and sets their batches. They join in
// one step, or a sender that becomes free would leave with only some of them.
func (b *batcher) submitAll(members []member) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range members {
		if m := &members[i]; m.batcher == b {
			m.batch = b.join(m.op)
		}
	}
	for len(b.waiting) > 0 && b.reserve(clock()) {
		b.start(b.take())
	}
}

// reserve counts one more call as in flight, if there is room for it.
func (b *batcher) reserve(now time.Duration) bool {
	room := b.inFlight < min(minInFlight+int(b.roundTrip/perCall), maxInFlight) || now-b.lastSent > stalled ||
		b.inFlight == minInFlight && len(b.waiting) > 0 && len(b.waiting[0].ops) >= worthSending
	if room {
		b.inFlight++
		b.lastSent = now
	}
	return room
}

func (b *batcher) join(o *op) *batch {
	if len(b.waiting) == 0 || len(b.waiting[len(b.waiting)-1].ops) == maxBatch {
		b.waiting = append(b.waiting, &batch{done: make(chan struct{})})
	}
	last := b.waiting[len(b.waiting)-1]
	last.ops = append(last.ops, o)
	return last
}

// await returns nil once the operations have their results.
func (b *batch) await(ctx context.Context) error {
	if ctx.Done() == nil {
		<-b.done
		return nil
	}
	select {
	case <-b.done:
		return nil
	case <-ctx.Done():
	}
	select {
	case <-b.done:
		return nil
	case <-time.After(linger):
		return driver.Unavailable(ctx.Err())
	}
}

func (b *batcher) take() *batch {
	next := b.waiting[0]
	b.waiting = append(b.waiting[:0], b.waiting[1:]...)
	return next
}

// finish accounts for a call that has ended, and returns the batch that
// takes its place, if one waits.
func (b *batcher) finish(took time.Duration) *batch {
	b.mu.Lock()
	defer b.mu.Unlock()
	if took < b.roundTrip || b.roundTrip == 0 {
		b.roundTrip = took
	} else {
		b.roundTrip += b.roundTrip / 1024
	}
	if len(b.waiting) == 0 {
		b.inFlight--
		return nil
	}
	b.lastSent = clock()
	return b.take()
}

// start reuses an idle sender if it can, since its stack is already grown.
func (b *batcher) start(next *batch) {
	if next == nil {
		return
	}
	select {
	case b.idle <- next:
	default:
		go b.sender(next)
	}
}

func (b *batcher) sender(next *batch) {
	for {
		for next != nil {
			sent, current := clock(), next
			b.send(current.ops, false)
			took := clock() - sent
			if len(current.ops) == 1 {
				next = b.finish(took)
				close(current.done)
				continue
			}
			// Its callers are about to come back. Keeping the place until they
			// have makes one call of them, where the first would go alone.
			close(current.done)
			runtime.Gosched()
			next = b.finish(took)
		}
		if b.idlers.Add(1) > minInFlight {
			b.idlers.Add(-1)
			return
		}
		select {
		case next = <-b.idle:
			b.idlers.Add(-1)
		case <-b.open.Done():
			return
		}
	}
}
