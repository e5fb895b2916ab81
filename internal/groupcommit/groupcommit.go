// Package groupcommit lets concurrent callers share requests to a store. An item
// is sent at once while few requests are in flight, and otherwise joins the next.
//
// It is bounded by its callers: one that gives up takes its item with it, unless
// that is already on its way.
package groupcommit

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	// Linger is for how long after its request began a cancelled caller still waits
	// for the result. A known outcome is much cheaper to undo.
	Linger = 15 * time.Millisecond
	// maxIdle is how many goroutines wait for more work.
	maxIdle = 2
)

// A Config describes one stream of requests. Room and Conflicts are called
// under the Committer's mutex, and must not block.
type Config[T comparable] struct {
	// Commit sends the items, and records each one's result in it. It may reorder
	// them, and must take bounded time. ctx ends only if Interruptible is set.
	Commit func(ctx context.Context, batch []T)
	// MaxBatch is the most items in one request.
	MaxBatch int
	// Room reports whether to start another request. It must if none is in flight.
	Room func(Load) bool

	// Interruptible says that Commit returns soon after its context ends. A lone caller that
	// can be cancelled then runs it on its own goroutine, which saves two thread wake-ups.
	Interruptible bool
	// Conflicts, if set, reports whether two items must not share a request.
	Conflicts func(a, b T) bool
	// Closed, if set, lets a few idle goroutines stay until it is closed. Their
	// stacks are already grown.
	Closed <-chan struct{}
}

// A Load is how busy a Committer is.
type Load struct {
	InFlight  int           // requests
	Waiting   int           // items that the next request would have
	SinceLast time.Duration // since a request last began
	RoundTrip time.Duration // near the least that a request took lately
}

// UpTo returns a Room that allows n requests in flight.
func UpTo(n int) func(Load) bool { return func(l Load) bool { return l.InFlight < n } }

// A Committer is safe for concurrent use.
type Committer[T comparable] struct {
	config Config[T]
	epoch  time.Time
	idle   chan *batch[T] // hands work to an idle goroutine
	idlers atomic.Int32

	mu        sync.Mutex
	waiting   []*batch[T] // none is empty
	inFlight  int
	lastBegan time.Duration
	roundTrip time.Duration
}

type batch[T comparable] struct {
	items []T
	sent  bool
	began time.Duration
	done  chan struct{}
}

// New returns a Committer. It starts no goroutine until it has work.
func New[T comparable](config Config[T]) *Committer[T] {
	return &Committer[T]{config: config, epoch: time.Now(), idle: make(chan *batch[T])}
}

func (c *Committer[T]) now() time.Duration { return time.Since(c.epoch) }

// Do returns nil once Commit has had the item. Any error is as for [Ticket.Wait].
func (c *Committer[T]) Do(ctx context.Context, item T) error {
	now, inline := c.now(), c.config.Interruptible || ctx.Done() == nil
	c.mu.Lock()
	room := c.reserve(now)
	if room && inline && len(c.waiting) == 0 {
		c.mu.Unlock()
		c.config.Commit(ctx, []T{item})
		c.start(c.finish(now))
		return nil
	}
	ticket := c.join(item)
	var next *batch[T]
	if room {
		next = c.take(now)
	}
	c.mu.Unlock()
	c.start(next)
	return ticket.Wait(ctx)
}

// Submit queues the items in one step, so that they share as few requests as they
// can. The caller must wait on each of the tickets.
func (c *Committer[T]) Submit(items []T) []Ticket[T] {
	tickets, now := make([]Ticket[T], len(items)), c.now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if last := len(c.waiting) - 1; last >= 0 && len(items) > 0 && len(c.waiting[last].items)+len(items) > c.config.MaxBatch {
		c.waiting = append(c.waiting, &batch[T]{done: make(chan struct{})})
	}
	for i, item := range items {
		tickets[i] = c.join(item)
	}
	for len(c.waiting) > 0 && c.reserve(now) {
		c.start(c.take(now))
	}
	return tickets
}

// A Ticket is an item's place in a request.
type Ticket[T comparable] struct {
	committer *Committer[T]
	batch     *batch[T]
	item      T
}

// Wait returns nil once Commit has had the item. If ctx ends first, the error
// matches that of ctx and driver.ErrUnavailable. It also matches driver.ErrNotSent
// if the item was dropped; if not, Commit may still be using the item.
func (t Ticket[T]) Wait(ctx context.Context) error {
	c, b := t.committer, t.batch
	if ctx.Done() == nil {
		<-b.done
		return nil
	}
	select {
	case <-b.done:
		return nil
	case <-ctx.Done():
	}
	if c.drop(t) {
		return fmt.Errorf("%w: %w", driver.ErrNotSent, ctx.Err())
	}
	select {
	case <-b.done:
	case <-time.After(b.began + Linger - c.now()):
	}
	select {
	case <-b.done:
		return nil
	default:
		return driver.Unavailable(ctx.Err())
	}
}

// drop takes the item out of its batch, unless that has been sent.
func (c *Committer[T]) drop(t Ticket[T]) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := t.batch
	if b.sent {
		return false
	}
	i := slices.Index(b.items, t.item)
	if b.items = slices.Delete(b.items, i, i+1); len(b.items) == 0 {
		c.waiting = slices.DeleteFunc(c.waiting, func(other *batch[T]) bool { return other == b })
	}
	return true
}

// load, reserve, join and take need c.mu.

func (c *Committer[T]) load(now time.Duration) Load {
	l := Load{InFlight: c.inFlight, SinceLast: now - c.lastBegan, RoundTrip: c.roundTrip}
	if len(c.waiting) > 0 {
		l.Waiting = len(c.waiting[0].items)
	}
	return l
}

// reserve counts one more request as in flight, if there is room for it.
func (c *Committer[T]) reserve(now time.Duration) bool {
	room := c.config.Room(c.load(now))
	if room {
		c.inFlight++
		c.lastBegan = now
	}
	return room
}

func (c *Committer[T]) join(item T) Ticket[T] {
	if len(c.waiting) == 0 || !c.fits(c.waiting[len(c.waiting)-1], item) {
		c.waiting = append(c.waiting, &batch[T]{done: make(chan struct{})})
	}
	last := c.waiting[len(c.waiting)-1]
	last.items = append(last.items, item)
	return Ticket[T]{c, last, item}
}

func (c *Committer[T]) fits(b *batch[T], item T) bool {
	conflicts := c.config.Conflicts
	return len(b.items) < c.config.MaxBatch &&
		(conflicts == nil || !slices.ContainsFunc(b.items, func(other T) bool { return conflicts(other, item) }))
}

func (c *Committer[T]) take(now time.Duration) *batch[T] {
	next := c.waiting[0]
	c.waiting = slices.Delete(c.waiting, 0, 1)
	next.sent, next.began, c.lastBegan = true, now, now
	return next
}

// finish accounts for a request that began at began and has ended. It returns the
// batch that takes its place, if one waits.
func (c *Committer[T]) finish(began time.Duration) *batch[T] {
	now := c.now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if took := now - began; took < c.roundTrip || c.roundTrip == 0 {
		c.roundTrip = took
	} else {
		c.roundTrip += c.roundTrip / 1024
	}
	if len(c.waiting) == 0 {
		c.inFlight--
		return nil
	}
	return c.take(now)
}

func (c *Committer[T]) start(next *batch[T]) {
	if next == nil {
		return
	}
	select {
	case c.idle <- next:
	default:
		go c.serve(next)
	}
}

// serve commits batches until there are no more.
func (c *Committer[T]) serve(next *batch[T]) {
	for next != nil {
		b := next
		c.config.Commit(context.Background(), b.items)
		if len(b.items) == 1 {
			next = c.finish(b.began)
			close(b.done)
		} else {
			// Its callers are about to come back. Keeping the place in flight until they
			// have makes one request of them, where the first would go alone.
			close(b.done)
			runtime.Gosched()
			next = c.finish(b.began)
		}
		if next == nil {
			next = c.awaitWork()
		}
	}
}

func (c *Committer[T]) awaitWork() *batch[T] {
	defer c.idlers.Add(-1)
	if c.idlers.Add(1) > maxIdle || c.config.Closed == nil {
		return nil
	}
	select {
	case next := <-c.idle:
		return next
	case <-c.config.Closed:
		return nil
	}
}
