package queue

import (
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// TombstoneLife is how long a claim that was released with [driver.Leave.Unsure]
// cannot come back.
const TombstoneLife = driver.DefaultLease

// holdersShown is how many holders a refusal names.
const holdersShown = 3

// A Tx is one or more steps on a queue, at one instant. Its methods are those of
// [driver.Session], and session is the id of the caller's. A step that returns an
// error may have changed the queue too.
type Tx struct {
	Queue *Queue
	// Now is the time on the store's clock.
	Now time.Time
	// Next returns a positive number above all that the store has committed for
	// this name, even if the queue has been dropped since. It makes fences and
	// tickets, and may skip numbers.
	Next func() int64
	// NoLateRequests says that a request is never applied after a later one of its
	// session, even if its call has failed. No tombstones are then kept.
	NoLateRequests bool
	// Pause, if set, returns for how much longer the store cannot grant the claim, as after a
	// failover that may have lost a hold. PauseReason is as in [driver.Status].
	Pause       func(*driver.Claim) time.Duration
	PauseReason string

	// Notices are what the steps have to tell, once the queue is saved. There are
	// none unless a claim waits, a hold is ended from outside, or the lock is watched.
	Notices []Notice
	// Writes are the values to save with the queue, in order, where their versions follow the stored ones.
	Writes []driver.Write
}

// A Notice tells a session that one of its claims needs attention. Passing ID to
// [driver.Listener.Check] is always enough. A notice that is lost only costs time.
type Notice struct {
	Session, ID string
	// Fence and Span are set if the claim was granted. A store whose notices can be
	// trusted may pass them to [driver.Listener.Granted] instead.
	Fence int64
	Span  time.Duration
}

// Acquire grants the claim if it fits. If not, and wait is set, the claim joins
// the queue or keeps its place. A grant lasts for c.Life from Now at least. Its
// Until is left zero, since that is on the caller's clock.
func (tx *Tx) Acquire(session string, c driver.Claim, wait bool) (driver.Status, error) {
	defer tx.finish(tx.begin(), c.ID)
	q := tx.Queue
	if q.tombstones.has(c.ID) {
		return driver.Status{}, driver.ErrLost
	}
	q.Name = c.Name
	if q.holder(c.ID) == nil {
		if q.waiters.first() != nil || !q.fits(&c) || tx.pause(&c) > 0 {
			return tx.refuse(session, c, wait), nil
		}
		tx.grant(Record{Claim: c, Session: session, Deadline: tx.Now.Add(c.Life)})
	}
	r, err := tx.live(c.ID)
	if err != nil {
		return driver.Status{}, err
	}
	r.Deadline = times.Later(r.Deadline, tx.Now.Add(c.Life))
	if c.MinHold > 0 && r.NotBefore.IsZero() {
		r.NotBefore = tx.Now.Add(c.MinHold)
	}
	return driver.Status{Grant: driver.Grant{Fence: r.Claim.Fence}}, nil
}

// refuse answers a claim that cannot hold yet.
func (tx *Tx) refuse(session string, c driver.Claim, wait bool) (status driver.Status) {
	q := tx.Queue
	w := q.waiters.byID[c.ID]
	for i := range min(len(q.Holders), holdersShown) {
		status.Holders = append(status.Holders, q.Holders[i].entry(tx.Now))
	}
	pause := tx.pause(&c)
	if pause > 0 && len(q.Holders) == 0 {
		status.Pause, status.PauseReason = pause, tx.PauseReason
	}
	if !wait {
		return status
	}
	if w == nil {
		w = q.waiters.add(Record{Claim: c, Session: session, Ticket: tx.Next(), Since: tx.Now})
	}
	q.sessions.set(session, tx.Now.Add(driver.WaiterLife))
	status.Ticket, status.Recheck = w.Ticket, driver.Heartbeat
	if len(q.Holders) > 0 {
		status.Recheck = min(status.Recheck, q.nextEnd().Sub(tx.Now)) // a lapse sends no notice
	} else if pause > 0 {
		status.Recheck = min(status.Recheck, pause)
	}
	return status
}

// Renew makes a hold last for d from Now at least, and returns the time that it
// has left. From then on its notices go to session.
func (tx *Tx) Renew(session, id string, d time.Duration) (left time.Duration, err error) {
	defer tx.finish(tx.begin(), "")
	r, err := tx.live(id)
	if err != nil {
		return 0, err
	}
	r.Session, r.Deadline = session, times.Later(r.Deadline, tx.Now.Add(d))
	return r.Deadline.Sub(tx.Now), nil
}

// Release takes a claim out of the queue, except for its minimum hold.
func (tx *Tx) Release(session, id string, how driver.Leave) error {
	defer tx.finish(tx.begin(), "")
	q := tx.Queue
	if how.Unsure && !tx.NoLateRequests {
		q.tombstones.set(id, tx.Now.Add(TombstoneLife))
	}
	q.waiters.remove(id)
	r := q.holder(id)
	if r == nil {
		return driver.ErrNotHeld
	}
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

// Downgrade makes an exclusive hold shared.
func (tx *Tx) Downgrade(id string) error {
	defer tx.finish(tx.begin(), "")
	r, err := tx.live(id)
	if err == nil && r.Claim.Mode == driver.Exclusive {
		r.Claim.Mode = driver.Shared
	}
	return err
}

// Revoke tells a holder to stop, and drops its minimum hold. It removes the claim
// if that is Fixed or has let go, or if now is set.
func (tx *Tx) Revoke(id string, now bool) {
	defer tx.finish(tx.begin(), "")
	r := tx.Queue.holder(id)
	if r == nil {
		return
	}
	r.Revoked, r.NotBefore = true, time.Time{}
	if now || r.Claim.Fixed {
		r.Deadline = time.Time{}
	}
	tx.notify(r)
}

// Inspect returns the live claims. Like every step, it can grant a waiter.
func (tx *Tx) Inspect() (holders, waiters []driver.Entry) {
	defer tx.finish(tx.begin(), "")
	for i := range tx.Queue.Holders {
		holders = append(holders, tx.Queue.Holders[i].entry(tx.Now))
	}
	for _, w := range tx.Queue.waiters.list {
		waiters = append(waiters, w.entry(tx.Now))
	}
	return holders, waiters
}

// A snapshot is who was first in the queue before a step, and the time by which
// it was going to ask again, if that was before its next heartbeat.
type snapshot struct {
	first   *waiter
	nextEnd time.Time
	holders []Record // only if the lock is watched
}

// begin brings the queue up to Now.
func (tx *Tx) begin() snapshot {
	before := snapshot{first: tx.Queue.waiters.first(), nextEnd: tx.Queue.nextEnd()}
	if len(tx.Queue.watches()) > 0 {
		before.holders = append([]Record{}, tx.Queue.Holders...)
	}
	tx.settle()
	return before
}

// finish grants those for whom the step has made room. It then has the first
// waiter ask again if a holder will leave sooner than that waiter knows, unless
// it is the claim that the step has just answered.
func (tx *Tx) finish(before snapshot, answered string) {
	if tx.settle(); before.holders != nil && holdersChanged(before.holders, tx.Queue.Holders) {
		tx.notifyWatchers("")
	}
	first := tx.Queue.waiters.first()
	if first == nil || first.Claim.ID == answered || len(tx.Queue.Holders) == 0 {
		return
	}
	end := tx.Queue.nextEnd()
	if end.Sub(tx.Now) < driver.Heartbeat && (first != before.first || end.Before(before.nextEnd)) {
		tx.notify(&first.Record)
	}
}

// settle drops what has lapsed, and grants the waiters that then fit.
func (tx *Tx) settle() {
	q := tx.Queue
	q.dropLapsed(tx.Now)
	for w := q.waiters.first(); w != nil && q.fits(&w.Claim) && tx.pause(&w.Claim) <= 0; w = q.waiters.first() {
		q.waiters.removeFirst()
		r := w.Record
		r.Deadline = times.Earlier(tx.Now.Add(r.Claim.Life), q.sessions.of(r.Session))
		tx.Notices = append(tx.Notices, Notice{r.Session, r.Claim.ID, tx.grant(r), r.Deadline.Sub(r.Since)})
	}
	if q.waiters.first() == nil {
		q.waiters = waitList{}
		q.dropSessions()
	}
}

func (tx *Tx) pause(c *driver.Claim) time.Duration {
	if tx.Pause == nil {
		return 0
	}
	return tx.Pause(c)
}

func (tx *Tx) grant(r Record) (fence int64) {
	r.Claim.Fence, r.Since, r.Ticket = tx.Next(), tx.Now, 0
	tx.Queue.Holders = append(tx.Queue.Holders, r)
	return r.Claim.Fence
}

func (tx *Tx) notify(r *Record) {
	tx.Notices = append(tx.Notices, Notice{Session: r.Session, ID: r.Claim.ID})
}

// live returns the holder with that id, if it can go on holding.
func (tx *Tx) live(id string) (*Record, error) {
	r := tx.Queue.holder(id)
	switch {
	case r == nil || !r.Deadline.After(tx.Now):
		return nil, driver.ErrLost
	case r.Revoked:
		return nil, driver.ErrRevoked
	}
	return r, nil
}
