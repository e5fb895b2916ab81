package quorumstore

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
)

// Queues on several servers would deadlock, so a claim tries them all and undoes
// what falls short. To keep waiters from splitting the vote, they also queue on
// one server, the first that works, and only the head of that queue tries. That only saves time:
// a claim holds when a majority has granted it, and not otherwise.
const (
	minRetry = 500 * time.Microsecond
	maxRetry = 100 * time.Millisecond
	// maxSplits is how many failed attempts a claim stays at the head through. Clients
	// that disagree on the first server could each be at a head, and a holder may
	// want that server too.
	maxSplits = 6
	// headTicket puts a claim first in its client's wait list, where it is polled.
	headTicket = -1
)

// A waiter is a claim between two attempts. Only its own Acquire changes it.
type waiter struct {
	at       *member // the server where it queues, or is at the head
	attempts int     // since it came to the head
	// unqueued keeps it out of every queue until it sees a holder. Queues on several
	// servers would otherwise keep granting their next waiters, and never free a majority.
	unqueued bool
}

// waiter returns the claim's waiter, placed on the first server that works, and
// whether it is a newcomer behind others of this session.
func (s *session) waiter(c driver.Claim, members []*member) (w *waiter, joins bool) {
	s.mu.Lock()
	if w = s.waiters[c.ID]; w == nil {
		w, joins = &waiter{}, s.waiting[c.Name] > 0
		s.waiters[c.ID] = w
		s.waiting[c.Name]++
	}
	s.mu.Unlock()

	var first *member
	if !w.unqueued {
		first = members[max(slices.IndexFunc(members, (*member).granting), 0)]
	}
	if former := w.at; former != nil && former != first {
		former.enqueue(c.ID, func() { former.undo(c) })
	}
	w.at = first
	return w, joins
}

func (s *session) stopWaiting(c driver.Claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiters[c.ID] == nil {
		return
	}
	delete(s.waiters, c.ID)
	if s.waiting[c.Name]--; s.waiting[c.Name] == 0 {
		delete(s.waiting, c.Name)
	}
}

// refusal explains an attempt that fell short, and says on which server the claim
// keeps its place.
func (s *session) refusal(ctx context.Context, w *waiter, heard votes[driver.Status]) (status driver.Status, keep *member, err error) {
	if heard.errors(driver.ErrLost)+heard.errors(errUndoPending) > 0 {
		return status, nil, driver.ErrLost // under a new id it can use every server again
	}
	if heard.count(succeeded) < s.majority {
		return status, nil, noMajority(ctx, s, heard)
	}
	var own *ballot
	for _, v := range heard {
		if w != nil && v.member == w.at && v.err == nil {
			own = v
		}
		if v.value.Pause > 0 && (status.Pause == 0 || v.value.Pause < status.Pause) {
			status.Pause, status.PauseReason = v.value.Pause, v.addr+": "+v.value.PauseReason
		}
		if busy(v) && refusalsFor(heard, v.value.Holders) > refusalsFor(heard, status.Holders) {
			status.Holders = v.value.Holders
		}
	}
	if heard.count(busy) > 0 {
		status.Pause, status.PauseReason = 0, ""
	}
	switch {
	case w == nil:
		return status, nil, nil
	case own != nil && busy(own):
		w.attempts, status.Ticket, status.Recheck = 0, own.value.Ticket, own.value.Recheck
		if ahead := own.value.Holders; len(ahead) > 0 && !s.held(heard, ahead) {
			status.Recheck = min(status.Recheck, maxRetry) // a claim left on a minority expires with no notification
		}
		return status, own.member, nil
	}
	w.attempts++
	retry := min(minRetry<<min(w.attempts, 10), maxRetry)
	status.Recheck = retry/2 + rand.N(retry/2)
	held := s.held(heard, status.Holders)
	// If its own server granted it but no majority did, it keeps that grant so as to stay first. It
	// gives that up every maxSplits attempts, which breaks a deadlock.
	switch {
	case own == nil || !granted(own):
		w.unqueued = w.unqueued && !held
	case w.attempts%maxSplits == 0:
		w.unqueued = !held
	default:
		keep, status.Ticket = own.member, headTicket
	}
	return status, keep, nil
}

// refusalsFor counts the servers that refused because of the first of holders.
func refusalsFor(heard votes[driver.Status], holders []driver.Entry) int {
	return heard.count(func(v *ballot) bool {
		return busy(v) && len(holders) > 0 && len(v.value.Holders) > 0 && v.value.Holders[0].ID == holders[0].ID
	})
}

// held reports whether the first of holders was seen on a majority.
func (s *session) held(heard votes[driver.Status], holders []driver.Entry) bool {
	return refusalsFor(heard, holders) >= s.majority
}
