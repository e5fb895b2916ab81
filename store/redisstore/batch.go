package redisstore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	// maxBatch bounds how long one call keeps Redis from its other clients.
	maxBatch = 256
	// Two calls in flight keep both a near server and its client busy. A far one
	// gets one more for each perCall of its round trip.
	minInFlight = 2
	maxInFlight = 16
	perCall     = 150 * time.Microsecond
	// stalled is the time after which the calls in flight no longer hold back
	// another, since their connections may be dead.
	stalled = 50 * time.Millisecond
	// linger is how long a cancelled caller still waits for its reply. A known
	// outcome is much cheaper to undo.
	linger = 15 * time.Millisecond
)

// A batcher does group commit: operations are sent at once while few calls are
// in flight, and otherwise share the next call.
type batcher struct {
	send   func([]*op)
	open   context.Context // idle senders end with it
	idle   chan *batch     // hands work to an idle sender
	idlers atomic.Int32

	mu        sync.Mutex
	waiting   []*batch
	inFlight  int
	lastSent  time.Time
	roundTrip time.Duration // near the least that was seen lately
}

type batch struct {
	ops  []*op
	done chan struct{}
}

// submit sends o, and waits for its result unless ctx ends first.
func (b *batcher) submit(ctx context.Context, o *op) error {
	b.mu.Lock()
	now := time.Now()
	room := b.inFlight < min(minInFlight+int(b.roundTrip/perCall), maxInFlight) || now.Sub(b.lastSent) > stalled
	if room {
		b.inFlight++
		b.lastSent = now
	}
	if room && len(b.waiting) == 0 && ctx.Done() == nil {
		// Nothing can interrupt this caller, so it may as well do the I/O.
		b.mu.Unlock()
		b.send([]*op{o})
		if next := b.finish(now); next != nil {
			b.start(next)
		}
		return nil
	}
	if len(b.waiting) == 0 || len(b.waiting[len(b.waiting)-1].ops) == maxBatch {
		b.waiting = append(b.waiting, &batch{done: make(chan struct{})})
	}
	mine := b.waiting[len(b.waiting)-1]
	mine.ops = append(mine.ops, o)
	var next *batch
	if room {
		next = b.take()
	}
	b.mu.Unlock()
	if next != nil {
		b.start(next)
	}

	if ctx.Done() == nil {
		<-mine.done
		return nil
	}
	select {
	case <-mine.done:
		return nil
	case <-ctx.Done():
	}
	select {
	case <-mine.done:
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

// finish accounts for a call that began at sent, and returns the batch that
// takes its place, if one waits.
func (b *batcher) finish(sent time.Time) *batch {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if took := now.Sub(sent); took < b.roundTrip || b.roundTrip == 0 {
		b.roundTrip = took
	} else {
		b.roundTrip += b.roundTrip / 1024
	}
	if len(b.waiting) == 0 {
		b.inFlight--
		return nil
	}
	b.lastSent = now
	return b.take()
}

// start reuses an idle sender if it can, since its stack is already grown.
func (b *batcher) start(next *batch) {
	select {
	case b.idle <- next:
	default:
		go b.sender(next)
	}
}

func (b *batcher) sender(next *batch) {
	for {
		for next != nil {
			sent, current := time.Now(), next
			b.send(current.ops)
			next = b.finish(sent)
			close(current.done)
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
