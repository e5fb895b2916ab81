package queue

import (
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// A Queue is all that is kept for one name. The zero Queue is a free lock. A
// copy of a Queue shares memory with it, so only one of the two may be used.
type Queue struct {
	// Name is set by the first claim.
	Name string
	// Holders are in the order of their grants.
	Holders []Record

	waiters    waitList
	sessions   deadlines // that each session's waiters share, and then those of watches
	tombstones deadlines // until which a released claim may not come back
}

// A Record is one claim in a Queue. Its times are on the store's clock.
type Record struct {
	Claim   driver.Claim
	Session string    // which is told of changes
	Ticket  int64     // of a waiter
	Since   time.Time // when it joined the queue, and then when it was granted

	Deadline  time.Time // of a holder; zero once it has let go
	NotBefore time.Time // the end of its minimum hold; zero until that starts
	Revoked   bool
}

// end returns when a holder leaves the queue.
func (r *Record) end() time.Time { return times.Later(r.Deadline, r.NotBefore) }

func (r *Record) entry(now time.Time) driver.Entry {
	e := driver.Entry{Claim: r.Claim, Age: max(now.Sub(r.Since), 0), Revoked: r.Revoked}
	e.Left, e.MinHold = max(r.Deadline.Sub(now), 0), max(r.NotBefore.Sub(now), 0)
	return e
}

// Expiry returns the time from which the queue is as good as the zero Queue,
// unless it is changed. The store may drop it then.
func (q *Queue) Expiry() time.Time {
	t := times.Later(q.sessions.latest, q.tombstones.latest)
	for i := range q.Holders {
		t = times.Later(t, q.Holders[i].end())
	}
	return t
}

// Waits reports whether the session has a waiter, and so must listen for notices.
func (q *Queue) Waits(session string) bool {
	return slices.ContainsFunc(q.waiters.list, func(w *waiter) bool { return w.Session == session })
}

// holder returns nil if the claim is not among the holders.
func (q *Queue) holder(id string) *Record {
	for i := range q.Holders {
		if q.Holders[i].Claim.ID == id {
			return &q.Holders[i]
		}
	}
	return nil
}

// fits reports whether c can hold beside the holders.
func (q *Queue) fits(c *driver.Claim) bool {
	if len(q.Holders) == 0 {
		return c.Permits <= c.Limit
	}
	// The holders fit with each other, so one speaks for the mode of all.
	if h := &q.Holders[0].Claim; c.Mode == driver.Exclusive || h.Mode != c.Mode {
		return false
	}
	used, limit := c.Permits, c.Limit
	for i := 0; c.Mode == driver.Permit && i < len(q.Holders); i++ {
		used, limit = used+q.Holders[i].Claim.Permits, min(limit, q.Holders[i].Claim.Limit)
	}
	return used <= limit
}

// nextEnd returns when the first of the holders will leave, or zero if there
// are none.
func (q *Queue) nextEnd() (t time.Time) {
	for i := range q.Holders {
		if end := q.Holders[i].end(); i == 0 || end.Before(t) {
			t = end
		}
	}
	return t
}

// dropLapsed removes the claims and tombstones whose time has come.
func (q *Queue) dropLapsed(now time.Time) {
	q.Holders = slices.DeleteFunc(q.Holders, func(r Record) bool { return !r.end().After(now) })
	if q.sessions.expire(now) {
		q.waiters.removeFunc(func(w *waiter, _ []byte) bool { return !q.sessions.has(w.Session) })
	}
	q.tombstones.expire(now)
}
