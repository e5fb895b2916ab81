package queue

import (
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// Pass is that of [driver.Passer]. The claims that get fences stay in the queue for
// [driver.WaiterLife] from Now. Until is left zero, since that is on the caller's clock.
func (tx *Tx) Pass(session string, p driver.Pass) (driver.Reservation, error) {
	defer tx.finish(tx.begin(), "")
	q := tx.Queue
	isDone := func(id string) bool {
		return slices.ContainsFunc(p.Done, func(c driver.Claim) bool { return c.ID == id })
	}
	if p.Holder.ID != "" {
		if r := q.holder(p.Holder.ID); len(p.Done) == 0 && (r == nil || r.Claim.Fence != p.Holder.Fence) {
			return driver.Reservation{}, driver.ErrLost
		}
		if err := q.checkNext(p.Holder.ID, tx.Now, isDone); err != nil {
			return driver.Reservation{}, err
		}
	}
	q.Holders = slices.DeleteFunc(q.Holders, func(r Record) bool { return isDone(r.Claim.ID) })
	for _, c := range p.Done {
		q.waiters.remove(c.ID)
	}
	if p.Holder.ID == "" {
		return driver.Reservation{}, nil
	}
	if len(q.Holders) == 0 {
		q.Holders = append(q.Holders, Record{Claim: q.waiters.first().Claim, Session: session, Since: tx.Now})
		q.waiters.removeFirst()
	}
	r := &q.Holders[0]
	r.Claim.Fence, r.Deadline = p.Holder.Fence, times.Later(r.Deadline, tx.Now.Add(r.Claim.Life))
	return tx.reserve(session, p.Next), nil
}

// checkNext returns nil if the claim has the lock to itself once those that are done have left.
func (q *Queue) checkNext(id string, now time.Time, isDone func(string) bool) error {
	for i := range q.Holders {
		switch r := &q.Holders[i]; {
		case r.Claim.ID == id && r.Revoked:
			return driver.ErrRevoked
		case r.Claim.ID == id && !r.Deadline.After(now), r.Claim.ID != id && !isDone(r.Claim.ID):
			return driver.ErrLost
		}
	}
	i := slices.IndexFunc(q.waiters.list, func(w *waiter) bool { return !isDone(w.Claim.ID) })
	if q.holder(id) == nil && (i < 0 || q.waiters.list[i].Claim.ID != id) {
		return driver.ErrLost
	}
	return nil
}

func (tx *Tx) reserve(session string, next []driver.Claim) (r driver.Reservation) {
	for i, w := range tx.Queue.waiters.list {
		if i == len(next) || w.Claim.ID != next[i].ID || tx.pause(&w.Claim) > 0 {
			r.Rivals = w.Session != session
			break
		}
		r.Fences = append(r.Fences, tx.Next())
	}
	if len(r.Fences) > 0 {
		tx.Queue.sessions.set(session, tx.Now.Add(driver.WaiterLife))
	}
	return r
}
