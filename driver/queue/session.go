package queue

import (
	"context"
	"iter"
	"time"

	"github.com/batonlock/baton/driver"
)

// A Backend is one session's access to the place where queues are kept. Its
// methods are safe for concurrent use, and keep to their contexts and classify
// their errors as package driver asks.
type Backend interface {
	// Update applies each request atomically to the queue of its name, as the
	// package's documentation describes, and returns a reply for each, in order.
	// That is the Reply of the run that was committed, or else one with only an
	// error. The requests need not succeed or fail together. It may keep the slice.
	Update(ctx context.Context, requests []Request) []Reply
	// Names yields the names that start with prefix and may have a queue.
	Names(ctx context.Context, prefix string) iter.Seq2[string, error]
	// Probe and Close are those of [driver.Session].
	Probe(ctx context.Context)
	Close() error
}

// A Request is one step on the queue of Name.
type Request struct {
	Name string
	step func(*Tx) Reply
}

// Apply takes the step. It changes nothing but tx, so it can be called again
// with another, from any goroutine, and after Update has returned.
func (r Request) Apply(tx *Tx) Reply { return r.step(tx) }

// A Reply is the result of a Request.
type Reply struct {
	// Err is what the session's caller gets. One that comes from Apply is an answer,
	// such as ErrNotHeld, and the queue must be saved all the same.
	Err error
	// Lag is for a Backend that estimates the store's clock. It must be no less than how far
	// Tx.Now was behind that clock when Update was called. Holds count for so much less.
	Lag time.Duration

	status           driver.Status
	left             time.Duration // of a hold, on the store's clock
	holders, waiters []driver.Entry
	reservation      *driver.Reservation
}

// A Session implements [driver.Session], [driver.Batcher] and [driver.Passer] on a
// [Backend]. A store can embed it to offer more.
type Session struct {
	id      string
	backend Backend
}

var (
	_ driver.Session = (*Session)(nil)
	_ driver.Batcher = (*Session)(nil)
	_ driver.Passer  = (*Session)(nil)
)

// NewSession returns a session on b. Notices for it carry id, which no other
// session of the store may have. So a store's Open draws a random id, keeps its
// driver.Listener under that id until Close, and returns NewSession's result. Package
// memstore is the example.
func NewSession(id string, b Backend) *Session { return &Session{id: id, backend: b} }

func (s *Session) update(ctx context.Context, r Request) *Reply {
	return &s.backend.Update(ctx, []Request{r})[0]
}

// Acquire implements [driver.Session].
func (s *Session) Acquire(ctx context.Context, c driver.Claim, wait bool) (driver.Status, error) {
	sent := time.Now()
	return s.update(ctx, s.acquire(c, wait)).acquired(sent)
}

func (s *Session) acquire(c driver.Claim, wait bool) Request {
	return Request{c.Name, func(tx *Tx) Reply {
		status, err := tx.Acquire(s.id, c, wait)
		return Reply{Err: err, status: status, left: c.Life}
	}}
}

// acquired counts a grant from sent, since the store read its clock no earlier.
func (r *Reply) acquired(sent time.Time) (driver.Status, error) {
	status := r.status
	if status.Fence != 0 {
		status.Until = sent.Add(r.left - r.Lag)
	}
	return status, r.Err
}

// TryAll implements [driver.Batcher], with one call of Update.
func (s *Session) TryAll(ctx context.Context, batch []driver.Request) {
	s.acquireAll(ctx, batch, false)
}

// QueueAll implements [driver.Passer], with one call of Update.
func (s *Session) QueueAll(ctx context.Context, batch []driver.Request) {
	s.acquireAll(ctx, batch, true)
}

func (s *Session) acquireAll(ctx context.Context, batch []driver.Request, wait bool) {
	requests := make([]Request, len(batch))
	for i := range batch {
		requests[i] = s.acquire(batch[i].Claim, wait)
	}
	sent := time.Now()
	for i, reply := range s.backend.Update(ctx, requests) {
		batch[i].Status, batch[i].Err = reply.acquired(sent)
	}
}

// Renew implements [driver.Session], with one call of Update.
func (s *Session) Renew(ctx context.Context, batch []driver.Renewal) {
	requests := make([]Request, len(batch))
	for i := range batch {
		id, d := batch[i].Claim.ID, batch[i].For
		requests[i] = Request{batch[i].Claim.Name, func(tx *Tx) Reply {
			left, err := tx.Renew(s.id, id, d)
			return Reply{Err: err, left: left}
		}}
	}
	sent := time.Now()
	for i, reply := range s.backend.Update(ctx, requests) {
		if batch[i].Err = reply.Err; reply.Err == nil {
			batch[i].Until = sent.Add(reply.left - reply.Lag)
		}
	}
}

// Release implements [driver.Session].
func (s *Session) Release(ctx context.Context, c driver.Claim, how driver.Leave) error {
	return s.update(ctx, s.release(c.Name, c.ID, how)).Err
}

func (s *Session) release(name, id string, how driver.Leave) Request {
	return Request{name, func(tx *Tx) Reply { return Reply{Err: tx.Release(s.id, id, how)} }}
}

// ReleaseAll implements [driver.Batcher], with one call of Update.
func (s *Session) ReleaseAll(ctx context.Context, batch []driver.Request) {
	requests := make([]Request, len(batch))
	for i, r := range batch {
		requests[i] = s.release(r.Claim.Name, r.Claim.ID, r.How)
	}
	for i, reply := range s.backend.Update(ctx, requests) {
		batch[i].Err = reply.Err
	}
}

// Pass implements [driver.Passer].
func (s *Session) Pass(ctx context.Context, p driver.Pass) (driver.Reservation, error) {
	sent := time.Now()
	reply := s.update(ctx, Request{p.Name, func(tx *Tx) Reply {
		reservation, err := tx.Pass(s.id, p)
		return Reply{Err: err, reservation: &reservation}
	}})
	if reply.Err != nil {
		return driver.Reservation{}, reply.Err
	}
	reply.reservation.Until = sent.Add(driver.WaiterLife - reply.Lag)
	return *reply.reservation, nil
}

// Downgrade implements [driver.Session].
func (s *Session) Downgrade(ctx context.Context, c driver.Claim) error {
	return s.update(ctx, Request{c.Name, func(tx *Tx) Reply { return Reply{Err: tx.Downgrade(c.ID)} }}).Err
}

// Revoke implements [driver.Session].
func (s *Session) Revoke(ctx context.Context, c driver.Claim, now bool) error {
	return s.update(ctx, Request{c.Name, func(tx *Tx) Reply {
		tx.Revoke(c.ID, now)
		return Reply{}
	}}).Err
}

// Inspect implements [driver.Session].
func (s *Session) Inspect(ctx context.Context, name string) (driver.Queue, error) {
	reply := s.update(ctx, Request{name, func(tx *Tx) (r Reply) {
		r.holders, r.waiters = tx.Inspect()
		return r
	}})
	return driver.Queue{Name: name, Holders: reply.holders, Waiters: reply.waiters}, reply.Err
}

// List implements [driver.Session].
func (s *Session) List(ctx context.Context, prefix string) iter.Seq2[driver.Queue, error] {
	return func(yield func(driver.Queue, error) bool) {
		for name, err := range s.backend.Names(ctx, prefix) {
			var q driver.Queue
			if err == nil {
				q, err = s.Inspect(ctx, name)
			}
			if (err != nil || len(q.Holders) > 0) && !yield(q, err) {
				return
			}
		}
	}
}

// Probe implements [driver.Session].
func (s *Session) Probe(ctx context.Context) { s.backend.Probe(ctx) }

// Close implements [driver.Session].
func (s *Session) Close() error { return s.backend.Close() }
