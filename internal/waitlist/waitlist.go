// Package waitlist decides which of a client's waiters must ask the store, and when.
// It makes no request itself.
//
// The waiters on one name form a list, in the store's order. Only the first one
// polls, which keeps all of them alive, so a long list costs no more than a short
// one. A waiter that missed its grant or lost its place finds out when it comes first.
package waitlist

import (
	"container/list"
	"fmt"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
)

// ErrSilent is the obstacle of a waiter whose store has stopped answering.
var ErrSilent = fmt.Errorf("%w: it does not answer", driver.ErrUnavailable)

// Lists are the waiters of one client. They implement driver.Listener, and are safe
// for concurrent use.
type Lists struct {
	mu      sync.Mutex
	waiters map[string]*Waiter   // by id
	lists   map[string]*waitList // by name
	// broadcasts counts the notifications that name no waiter. One that comes during a
	// waiter's first request may be meant for it, and it is in no list yet.
	broadcasts uint64
}

// New returns empty lists.
func New() *Lists { return &Lists{waiters: map[string]*Waiter{}, lists: map[string]*waitList{}} }

// A Waiter is a claim that may have to wait. One goroutine uses it, from Lists.Add to
// Remove; it can then be used again.
type Waiter struct {
	lists *Lists
	id    string
	asked time.Time // no later than its first request

	// Guarded by lists.mu.
	broadcasts uint64        // Lists.broadcasts when it was added
	notified   bool          // before it had wake
	wake       chan struct{} // made when it is first refused
	list       *waitList
	place      *list.Element
	ticket     int64
	grant      driver.Grant
}

type waitList struct {
	name    string
	waiters list.List // of *Waiter
	timer   *time.Timer
	pollAt  time.Time // when the timer fires; zero if it is not set
	pollDue bool      // whoever is first owes the store a poll

	// What the store last said.
	heard   time.Time
	polled  bool // it asked to be polled
	holders []driver.Entry
	fault   error
}

// Add lets notifications reach w. It must come before the claim's first request.
func (ls *Lists) Add(w *Waiter, id string, now time.Time) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	*w = Waiter{lists: ls, id: id, asked: now, broadcasts: ls.broadcasts}
	ls.waiters[id] = w
}

// Len returns how many waiters and lists there are.
func (ls *Lists) Len() int {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return len(ls.waiters) + len(ls.lists)
}

// Granted implements driver.Listener.
func (ls *Lists) Granted(id string, fence int64, span time.Duration) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if w := ls.waiters[id]; w != nil {
		// The claim joined the queue no earlier than it was first asked for.
		w.grant = driver.Grant{Fence: fence, Until: w.asked.Add(span - span/100)} // less 1% for clock drift
		w.signal()
	}
}

// Check implements driver.Listener.
func (ls *Lists) Check(id string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if w := ls.waiters[id]; w != nil {
		w.signal()
	}
}

// CheckName implements driver.Listener.
func (ls *Lists) CheckName(name string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.broadcasts++
	if l := ls.lists[name]; l != nil {
		l.pollNow()
	}
}

// CheckAll implements driver.Listener.
func (ls *Lists) CheckAll() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.broadcasts++
	for _, l := range ls.lists {
		l.pollNow()
	}
}

// Refused records that the claim must wait, and puts w in its place in name's list.
// fault is nil unless something other than holders is in the way.
func (w *Waiter) Refused(name string, status *driver.Status, fault error) {
	ls, now := w.lists, time.Now()
	ls.mu.Lock()
	defer ls.mu.Unlock()
	joins, wasFirst := w.list == nil, w.list != nil && w.list.first() == w
	if joins {
		w.join(name)
	}
	l := w.list
	l.heard, l.polled, l.holders, l.fault = now, status.Recheck > 0, status.Holders, fault
	if joins || w.ticket != status.Ticket {
		l.insert(w, status.Ticket)
	}
	switch {
	case l.first() == w && joins && w.broadcasts != ls.broadcasts:
		l.pollNow()
	case l.first() == w:
		// This answer is the poll that was due, unless a notification has come meanwhile. Remove then passes that on.
		l.pollDue, l.pollAt = l.pollDue && len(w.wake) > 0, time.Time{}
	case wasFirst:
		l.pollNow() // it had lost its place, so the next may have too
	}
	if at := now.Add(status.Recheck); status.Recheck > 0 && (l.pollAt.IsZero() || at.Before(l.pollAt)) {
		l.pollAt = at
		ls.setTimer(l, status.Recheck)
	}
}

// Woken yields when w should take its grant or poll. It must follow Refused.
func (w *Waiter) Woken() <-chan struct{} { return w.wake }

// TakeGrant returns the grant that the store has announced, if any, once.
func (w *Waiter) TakeGrant() driver.Grant {
	w.lists.mu.Lock()
	defer w.lists.mu.Unlock()
	grant := w.grant
	w.grant = driver.Grant{}
	return grant
}

// Failed records the error of a poll. It must follow Refused.
func (w *Waiter) Failed(err error) {
	w.lists.mu.Lock()
	defer w.lists.mu.Unlock()
	w.list.fault = err
}

// BlockedBy says why w does not hold: a fault of the store, or else the holders. It
// must follow Refused.
func (w *Waiter) BlockedBy() ([]driver.Entry, error) {
	w.lists.mu.Lock()
	defer w.lists.mu.Unlock()
	l := w.list
	if l.fault == nil && l.polled && time.Since(l.heard) > 2*driver.Heartbeat {
		return nil, ErrSilent
	}
	return l.holders, l.fault
}

// Remove undoes Add, and passes on a poll that w owed.
func (w *Waiter) Remove() {
	ls := w.lists
	ls.mu.Lock()
	defer ls.mu.Unlock()
	delete(ls.waiters, w.id)
	l := w.list
	if l == nil {
		return
	}
	wasFirst := l.first() == w
	l.waiters.Remove(w.place)
	switch {
	case l.waiters.Len() == 0:
		if l.timer != nil {
			l.timer.Stop()
		}
		delete(ls.lists, l.name)
	case wasFirst && l.pollDue:
		l.pollNow()
	}
}

// The rest need Lists.mu.

func (w *Waiter) join(name string) {
	if w.list = w.lists.lists[name]; w.list == nil {
		w.list = &waitList{name: name}
		w.lists.lists[name] = w.list
	}
	if w.wake = make(chan struct{}, 1); w.notified {
		w.signal()
	}
}

func (w *Waiter) signal() {
	w.notified = true
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (l *waitList) first() *Waiter { return l.waiters.Front().Value.(*Waiter) }

func (l *waitList) pollNow() {
	l.pollDue = true
	l.first().signal()
}

func (l *waitList) insert(w *Waiter, ticket int64) {
	if w.place != nil {
		l.waiters.Remove(w.place)
	}
	w.ticket = ticket
	for e := l.waiters.Back(); e != nil; e = e.Prev() {
		if e.Value.(*Waiter).ticket <= ticket {
			w.place = l.waiters.InsertAfter(w, e)
			return
		}
	}
	w.place = l.waiters.PushFront(w)
}

func (ls *Lists) setTimer(l *waitList, d time.Duration) {
	if l.timer != nil {
		l.timer.Reset(d)
		return
	}
	l.timer = time.AfterFunc(d, func() {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		if l.pollAt = (time.Time{}); l.waiters.Len() > 0 {
			l.pollNow()
		}
	})
}
