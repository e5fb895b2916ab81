package turn

import (
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	// shortHold is the longest hold that is passed on. A longer one gains little from that. It is
	// also how long a name stays hot after a hold.
	shortHold = 50 * time.Millisecond
	// hotAfter is how many short holds in a row make a name hot.
	hotAfter = 2
	// maxBatch is the most claims that join the queue, or get fences, in one request.
	maxBatch = 64
)

// A cohort is one client's callers on a name that they have had to wait for. Session.mu guards
// it, and every function in this file needs that.
type cohort struct {
	name  string
	size  int       // its members, in whatever state
	queue []*member // those that wait in the store, in its order
	turn  *turn     // nil unless a member holds

	filling *joinBatch   // the batch that newcomers are added to
	joining []*joinBatch // the first is on its way to the store

	// Recent history, which decides whether to batch and to reserve.
	holders          []driver.Entry
	lastTicket       int64
	shortHolds       int // in a row
	released         time.Time
	lastWait         time.Duration // in the store's queue
	passed           bool          // the last turn had several holds
	rivalSeen        time.Time     // when another client last waited behind a reservation
	emptyReservation time.Time     // when a reservation last came back empty

	expiring bool // a timer will call expire
}

type state uint8

const (
	batched state = iota // it is in a batch, and not yet in the store's queue
	failed               // its batch's request failed, and its caller has not been told
	queued
	holding
	done // it has left a turn that is still dirty
	gone
)

// A member is a leased exclusive claim that has had to wait.
type member struct {
	cohort *cohort
	claim  driver.Claim // while it is queued, its Fence is the reserved one
	state  state
	asked  time.Time  // no earlier than its caller's first request
	since  time.Time  // when it was queued, and then when it began to hold
	batch  *joinBatch // in which it joined the queue, if any

	// The client orders its waiters by the tickets in their statuses. A member in a batch has
	// none yet, so it reports the latest that is known, for as long as it keeps its place.
	ticket, reportedTicket int64

	joinErr error
	polling bool // its caller's own request is in flight
	passed  bool // it got the lock from another member
	exposed bool // its release must go through the store
}

// isDirty reports whether the store may be wrong about whether m holds.
func (m *member) isDirty() bool {
	return (m.state == holding || m.state == done) && m.cohort.turn.dirty
}

func (s *Session) addMember(c *driver.Claim) *member {
	k := s.cohorts[c.Name]
	if k == nil {
		k = &cohort{name: c.Name}
		s.cohorts[c.Name] = k
		s.inUse.Add(1)
	}
	m := &member{cohort: k, claim: *c, asked: time.Now()}
	k.size++
	s.members[c.ID] = m
	return m
}

// record takes the store's answer to an Acquire, and sets the ticket that the client gets.
func (s *Session) record(m *member, status *driver.Status, later *deferredCalls) {
	k := m.cohort
	if status.Fence != 0 {
		s.flush(s.beginTurn(m, status.Fence, later))
		return
	}
	k.holders, k.lastTicket = status.Holders, max(k.lastTicket, status.Ticket)
	switch {
	case m.state == batched:
		if m.batch == nil {
			m.reportedTicket = status.Ticket
		}
		m.ticket = status.Ticket
		k.enqueue(m)
	case m.state == queued && m.ticket != status.Ticket, m.passed:
		s.remove(m, later) // the store has lost it
		return
	}
	status.Ticket = m.reportedTicket
}

func (k *cohort) enqueue(m *member) {
	i := len(k.queue)
	for i > 0 && k.queue[i-1].ticket > m.ticket {
		i--
	}
	m.state, m.since, k.queue = queued, time.Now(), slices.Insert(k.queue, i, m)
	if k.turn != nil {
		k.turn.needsFences = true
	}
}

func (k *cohort) dequeue(m *member) {
	if i := slices.Index(k.queue, m); i == 0 { // the usual case, in constant time
		k.queue[0], k.queue = nil, k.queue[1:]
	} else if i > 0 {
		k.queue = slices.Delete(k.queue, i, i+1)
	}
}

// remove forgets a member. If it holds, its turn ends, and the claims that were done are discarded.
func (s *Session) remove(m *member, later *deferredCalls) {
	k := m.cohort
	if m.state == holding {
		for _, c := range s.endTurn(k) {
			later.add(func() { s.discard(c) })
		}
		return
	}
	if m.claim.Fence != 0 && k.turn != nil {
		k.stopReserving() // it may stay in the store, ahead of the others
	}
	k.dequeue(m)
	s.forget(m)
}

func (s *Session) forget(m *member) {
	k := m.cohort
	if m.state == gone {
		return
	}
	m.state = gone
	delete(s.members, m.claim.ID)
	if k.size--; k.size == 0 && !k.expiring {
		k.expiring = true
		time.AfterFunc(shortHold, func() { s.expire(k) })
	}
}

// expire drops a cohort that is empty and no longer hot. It takes s.mu.
func (s *Session) expire(k *cohort) {
	s.mu.Lock()
	defer s.mu.Unlock()
	left := shortHold - time.Since(k.released)
	if k.expiring = k.size == 0 && left > 0; k.expiring {
		time.AfterFunc(left, func() { s.expire(k) })
	} else if k.size == 0 {
		delete(s.cohorts, k.name)
		s.inUse.Add(-1)
	}
}
