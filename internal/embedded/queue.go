// Package embedded is the queue state machine, and the session on top of it,
// that the stores without a server share. A Backend gives it a place to live.
package embedded

import (
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// A Queue is all that is kept for one name. The zero Queue is a free lock.
type Queue struct {
	Holders []Record
	Waiters []Record
	// Sessions has the deadline that each session's waiters share.
	Sessions map[string]time.Time
}

// A Record is one claim in a Queue.
type Record struct {
	Claim   driver.Claim
	Session string
	Ticket  int64     // of a waiter
	Since   time.Time // when it joined the queue, and then when it was granted

	// Of a holder, which stays until both times have passed.
	Deadline  time.Time // zero once it has let go
	NotBefore time.Time // the end of its minimum hold
	Revoked   bool
}

// A Notice asks a session to check one of its claims.
type Notice struct{ Session, ID string }

// A Tx is one atomic step on a queue. The Backend fills in the first three
// fields, and afterwards saves the queue and delivers the notices.
type Tx struct {
	Queue *Queue
	Now   time.Time
	// Next returns a positive number above all that the store has returned for
	// this name before.
	Next    func() int64
	Notices []Notice
}

func (r *Record) end() time.Time { return times.Later(r.Deadline, r.NotBefore) }

// Expiry returns the time from which the queue is as good as the zero Queue,
// unless it is changed. The Backend may drop it then.
func (q *Queue) Expiry() time.Time {
	var t time.Time
	for i := range q.Holders {
		t = times.Later(t, q.Holders[i].end())
	}
	for _, until := range q.Sessions {
		t = times.Later(t, until)
	}
	return t
}

func find(records []Record, id string) int {
	for i := range records {
		if records[i].Claim.ID == id {
			return i
		}
	}
	return -1
}

// fits reports whether c can hold beside the holders.
func (q *Queue) fits(c *driver.Claim) bool {
	used := c.Permits
	for i := range q.Holders {
		h := &q.Holders[i].Claim
		if c.Mode == driver.Exclusive || h.Mode != c.Mode || h.Limit != c.Limit {
			return false
		}
		used += h.Permits
	}
	return used <= c.Limit
}

// settle drops what has lapsed, and grants the waiters that then fit.
func (tx *Tx) settle() {
	q := tx.Queue
	q.Holders = slices.DeleteFunc(q.Holders, func(r Record) bool { return !r.end().After(tx.Now) })
	for session, until := range q.Sessions {
		if !until.After(tx.Now) {
			delete(q.Sessions, session)
			q.Waiters = slices.DeleteFunc(q.Waiters, func(r Record) bool { return r.Session == session })
		}
	}
	for len(q.Waiters) > 0 && q.fits(&q.Waiters[0].Claim) {
		// It keeps a waiter's deadline until it shows that it is alive.
		r := q.Waiters[0]
		q.Waiters = q.Waiters[1:]
		r.Deadline = tx.Now.Add(min(r.Claim.Life, q.Sessions[r.Session].Sub(tx.Now)))
		tx.grant(r)
		tx.notify(&r)
	}
	if len(q.Waiters) == 0 {
		q.Waiters, q.Sessions = nil, nil
	}
}

func (tx *Tx) grant(r Record) {
	r.Claim.Fence, r.Since, r.Ticket = tx.Next(), tx.Now, 0
	tx.Queue.Holders = append(tx.Queue.Holders, r)
}

func (tx *Tx) notify(r *Record) { tx.Notices = append(tx.Notices, Notice{r.Session, r.Claim.ID}) }

// live returns the holder with that id, if it can go on holding.
func (tx *Tx) live(id string) (*Record, error) {
	i := find(tx.Queue.Holders, id)
	switch {
	case i < 0 || !tx.Queue.Holders[i].Deadline.After(tx.Now):
		return nil, driver.ErrLost
	case tx.Queue.Holders[i].Revoked:
		return nil, driver.ErrRevoked
	}
	return &tx.Queue.Holders[i], nil
}

// acquire returns a status whose Until is still to be set.
func (tx *Tx) acquire(session string, c driver.Claim, queue bool) (driver.Status, error) {
	q := tx.Queue
	if find(q.Holders, c.ID) < 0 {
		if len(q.Waiters) > 0 || !q.fits(&c) {
			return tx.refuse(session, c, queue)
		}
		tx.grant(Record{Claim: c, Session: session, Deadline: tx.Now.Add(c.Life)})
	}
	r, err := tx.live(c.ID)
	if err != nil {
		return driver.Status{}, err
	}
	r.Deadline = times.Later(r.Deadline, tx.Now.Add(c.Life))
	if c.MinHold > 0 {
		r.NotBefore = times.Later(r.NotBefore, tx.Now.Add(c.MinHold))
	}
	return driver.Status{Grant: driver.Grant{Fence: r.Claim.Fence}}, nil
}

// refuse answers a claim that cannot hold yet.
func (tx *Tx) refuse(session string, c driver.Claim, queue bool) (driver.Status, error) {
	q := tx.Queue
	i := find(q.Waiters, c.ID)
	if i < 0 && c.Mode == driver.Permit {
		for _, records := range [][]Record{q.Holders, q.Waiters} {
			for j := range records {
				if other := &records[j].Claim; other.Mode == driver.Permit && other.Limit != c.Limit {
					return driver.Status{}, driver.LimitMismatch(c.Limit, other.Limit)
				}
			}
		}
	}
	status := driver.Status{Holders: tx.entries(q.Holders[:min(len(q.Holders), 3)])}
	if !queue {
		return status, nil
	}
	if i < 0 {
		i = len(q.Waiters)
		q.Waiters = append(q.Waiters, Record{Claim: c, Session: session, Ticket: tx.Next(), Since: tx.Now})
	}
	if q.Sessions == nil {
		q.Sessions = map[string]time.Time{}
	}
	q.Sessions[session] = tx.Now.Add(driver.WaiterLife)
	status.Ticket, status.Recheck = q.Waiters[i].Ticket, driver.Heartbeat
	for j := range q.Holders {
		status.Recheck = min(status.Recheck, q.Holders[j].end().Sub(tx.Now))
	}
	return status, nil
}

// renew returns the time that the claim has left.
func (tx *Tx) renew(session, id string, d time.Duration) (time.Duration, error) {
	r, err := tx.live(id)
	if err != nil {
		return 0, err
	}
	r.Session, r.Deadline = session, times.Later(r.Deadline, tx.Now.Add(d))
	return r.Deadline.Sub(tx.Now), nil
}

// release ignores how.Unsure: no request outlives its call here.
func (tx *Tx) release(session, id string, how driver.Leave) error {
	q := tx.Queue
	if i := find(q.Waiters, id); i >= 0 {
		q.Waiters = slices.Delete(q.Waiters, i, i+1)
	}
	i := find(q.Holders, id)
	if i < 0 {
		return driver.ErrNotHeld
	}
	r := &q.Holders[i]
	held := r.Deadline.After(tx.Now)
	r.Deadline = time.Time{}
	if how.Unused {
		r.NotBefore = time.Time{}
	}
	if r.Session != session {
		tx.notify(r)
	}
	switch {
	case !held:
		return driver.ErrNotHeld
	case r.Revoked:
		return driver.ErrRevoked
	}
	return nil
}

func (tx *Tx) downgrade(id string) error {
	r, err := tx.live(id)
	if err == nil {
		r.Claim.Mode = driver.Shared
	}
	return err
}

func (tx *Tx) revoke(id string, now bool) {
	i := find(tx.Queue.Holders, id)
	if i < 0 {
		return
	}
	r := &tx.Queue.Holders[i]
	r.Revoked, r.NotBefore = true, time.Time{}
	if now || r.Claim.Fixed {
		r.Deadline = time.Time{}
	}
	tx.notify(r)
}

func (tx *Tx) entries(records []Record) []driver.Entry {
	var entries []driver.Entry
	for _, r := range records {
		e := driver.Entry{Claim: r.Claim, Age: max(tx.Now.Sub(r.Since), 0), Revoked: r.Revoked}
		e.Left, e.MinHold = max(r.Deadline.Sub(tx.Now), 0), max(r.NotBefore.Sub(tx.Now), 0)
		entries = append(entries, e)
	}
	return entries
}
