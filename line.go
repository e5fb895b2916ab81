package baton

import (
	"container/list"
	"time"

	"github.com/batonlock/baton/driver"
)

// A line is this client's waiters on one name, in the store's order. Only the
// first one polls, so a long line costs no more than a short one. A waiter that
// missed its grant or lost its place finds out when it comes first.
type line struct {
	waiters list.List // of *claim
	timer   *time.Timer
	pollAt  instant // when the timer fires; zero if it is not set
	due     bool    // whoever is first owes the store a poll

	// What the store last said.
	heard   instant
	polled  bool // it asked to be polled
	holders []driver.Entry
	trouble error
}

func (l *line) first() *claim { return l.waiters.Front().Value.(*claim) }

func (l *line) pollNow() {
	l.due = true
	l.first().signal()
}

func (k *claim) signal() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// takePlace records the store's answer to a claim that must wait.
func (c *Client) takePlace(k *claim, status driver.Status) {
	l := c.lines[k.spec.Name]
	if l == nil {
		l = &line{}
		c.lines[k.spec.Name] = l
	}
	now := c.now()
	l.heard, l.polled, l.holders, l.trouble = now, status.Recheck > 0, status.Holders, nil
	if status.Pause > 0 {
		l.trouble = pauseError(status)
	}

	missed := k.place == nil && k.checks != c.checks // word may have come before there was a line
	wasFirst := k.place != nil && l.first() == k
	if k.place == nil || k.ticket != status.Ticket {
		l.insert(k, status.Ticket)
	}
	switch {
	case l.first() == k && missed:
		l.pollNow()
	case l.first() == k:
		// Word that came during the request is still owed to those behind.
		l.due, l.pollAt = l.due && len(k.wake) > 0, 0
	case wasFirst:
		l.pollNow() // it had lost its place, so the next may have too
	}
	if status.Recheck > 0 && (l.pollAt == 0 || now+status.Recheck < l.pollAt) {
		c.pollIn(l, status.Recheck, now)
	}
}

func (l *line) insert(k *claim, ticket int64) {
	if k.place != nil {
		l.waiters.Remove(k.place)
	}
	k.ticket = ticket
	for e := l.waiters.Back(); e != nil; e = e.Prev() {
		if e.Value.(*claim).ticket <= ticket {
			k.place = l.waiters.InsertAfter(k, e)
			return
		}
	}
	k.place = l.waiters.PushFront(k)
}

func (c *Client) pollIn(l *line, d time.Duration, now instant) {
	l.pollAt = now + d
	if l.timer != nil {
		l.timer.Reset(d)
		return
	}
	l.timer = time.AfterFunc(d, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		l.pollAt = 0
		if l.waiters.Len() > 0 {
			l.pollNow()
		}
	})
}

// leaveLine takes the claim out of its line, if it is in one, and passes on a
// poll that it owed.
func (c *Client) leaveLine(k *claim) {
	if k.place == nil {
		return
	}
	l := c.lines[k.spec.Name]
	wasFirst := l.first() == k
	l.waiters.Remove(k.place)
	k.place = nil
	switch {
	case l.waiters.Len() == 0:
		if l.timer != nil {
			l.timer.Stop()
		}
		delete(c.lines, k.spec.Name)
	case wasFirst && l.due:
		l.pollNow()
	}
}

// obstacle says why a claim in line does not hold.
func (c *Client) obstacle(k *claim) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.lines[k.spec.Name]
	switch {
	case l.trouble != nil:
		return l.trouble
	case l.polled && c.now()-l.heard > 2*driver.Heartbeat:
		return errSilent
	}
	return &BusyError{Holders: describe(l.holders)}
}
