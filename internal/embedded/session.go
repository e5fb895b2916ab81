package embedded

import (
	"context"
	"iter"
	"time"

	"github.com/batonlock/baton/driver"
)

// A Backend is one session's access to the place where queues are kept. Its
// errors are classified as package driver asks.
type Backend interface {
	// Update calls step with the queue of name, alone among all sessions.
	// It then saves the queue and delivers the notices, as Listener.Check. Once it
	// has returned, it must not call step or save.
	Update(ctx context.Context, name string, step func(*Tx)) error
	// Names yields the names that start with prefix and may have a queue.
	Names(ctx context.Context, prefix string) iter.Seq2[string, error]
	// Probe is driver.Session's.
	Probe(ctx context.Context)
	Close() error
}

// NewSession returns a session on b. Notices for it carry id.
func NewSession(id string, b Backend) driver.Session { return &session{id: id, Backend: b} }

type session struct {
	Backend
	id string
}

// update runs step on a settled queue, and leaves it settled.
func (s *session) update(ctx context.Context, name string, step func(*Tx) error) (err error) {
	failure := s.Update(ctx, name, func(tx *Tx) {
		tx.settle()
		err = step(tx)
		tx.settle()
	})
	if failure != nil {
		return failure
	}
	return err
}

func (s *session) Acquire(ctx context.Context, c driver.Claim, queue bool) (status driver.Status, err error) {
	sent := time.Now()
	err = s.update(ctx, c.Name, func(tx *Tx) (err error) {
		status, err = tx.acquire(s.id, c, queue)
		return err
	})
	if status.Fence != 0 {
		status.Until = sent.Add(c.Life)
	}
	return status, err
}

func (s *session) Renew(ctx context.Context, batch []driver.Renewal) {
	for i := range batch {
		r, sent := &batch[i], time.Now()
		r.Err = s.update(ctx, r.Claim.Name, func(tx *Tx) error {
			left, err := tx.renew(s.id, r.Claim.ID, r.For)
			r.Until = sent.Add(left)
			return err
		})
	}
}

func (s *session) Release(ctx context.Context, c driver.Claim, how driver.Leave) error {
	return s.update(ctx, c.Name, func(tx *Tx) error { return tx.release(s.id, c.ID, how) })
}

func (s *session) Downgrade(ctx context.Context, c driver.Claim) error {
	return s.update(ctx, c.Name, func(tx *Tx) error { return tx.downgrade(c.ID) })
}

func (s *session) Revoke(ctx context.Context, c driver.Claim, now bool) error {
	return s.update(ctx, c.Name, func(tx *Tx) error {
		tx.revoke(c.ID, now)
		return nil
	})
}

func (s *session) Inspect(ctx context.Context, name string) (q driver.Queue, err error) {
	err = s.update(ctx, name, func(tx *Tx) error {
		q = driver.Queue{Name: name, Holders: tx.entries(tx.Queue.Holders), Waiters: tx.entries(tx.Queue.Waiters)}
		return nil
	})
	return q, err
}

func (s *session) List(ctx context.Context, prefix string) iter.Seq2[driver.Queue, error] {
	return func(yield func(driver.Queue, error) bool) {
		for name, err := range s.Names(ctx, prefix) {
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
