package quorumstore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
)

// Queues on several servers would deadlock, so a claim tries them all and undoes
// what falls short. To keep waiters from splitting the vote, they also queue on
// one server, the first that works, and take turns there. That only saves time:
// a claim holds when a majority has granted it, and not otherwise.
const (
	minRetry = 500 * time.Microsecond
	maxRetry = 100 * time.Millisecond
	// maxSplits is how many failed attempts a claim keeps its turn through. Clients
	// that disagree on the first server could each have a turn, and a holder may
	// want that server too.
	maxSplits = 6
	// turnTicket puts a claim first in its client's line, where it is polled.
	turnTicket = -1
)

// A waiter is a claim between two attempts. Only its own Acquire changes it.
type waiter struct {
	at       *member // where it queues, or has its turn
	attempts int     // since it got its turn
	// aside keeps it out of every queue until it sees a holder. Queues on several
	// servers would otherwise pass their turns on for ever, and never free a majority.
	aside bool
}

type ballot = vote[driver.Status]

func granted(v *ballot) bool { return v.err == nil && v.value.Fence != 0 }
func busy(v *ballot) bool    { return v.err == nil && v.value.Fence == 0 && v.value.Pause == 0 }

func (s *session) Acquire(ctx context.Context, c driver.Claim, queue bool) (driver.Status, error) {
	if c.Mode != driver.Exclusive {
		return driver.Status{}, errOnlyExclusive
	}
	members := s.reachable()
	var w *waiter
	if queue {
		var joins bool
		w, joins = s.waiter(c, members)
		if joins && len(s.responsive()) >= s.majority {
			// Others here wait already, so trying every server would be in vain.
			_, heard := s.ask(ctx, c, w, []*member{w.at})
			if heard.count(busy) == 1 {
				return heard[0].value, nil
			}
		}
	}

	all, heard := s.ask(ctx, c, w, members)
	err := s.checkDistinct()
	if err == nil && heard.count(granted) >= s.majority {
		var grant driver.Grant
		if grant, err = s.confirm(ctx, c, all, heard); err == nil {
			s.stopWaiting(c)
			return driver.Status{Grant: grant}, nil
		}
	}

	var status driver.Status
	keep := (*member)(nil)
	if err == nil {
		status, keep, err = s.refusal(ctx, w, heard)
	}
	for _, v := range all {
		v.after(c.ID, func() {
			switch {
			case v.member == keep:
			case granted(v) || v.value.Ticket != 0:
				v.undo(c)
			case !queue && err == nil && errors.Is(v.err, driver.ErrUnavailable):
				v.spoil(c) // no Release follows a refused try
			}
		})
	}
	if !queue {
		s.awaitUndo(ctx, c, heard)
	}
	return status, err
}

// awaitUndo lets a try that failed leave nothing behind by the time it returns.
func (s *session) awaitUndo(ctx context.Context, c driver.Claim, heard votes[driver.Status]) {
	for _, v := range heard {
		if granted(v) {
			done := make(chan struct{})
			v.after(c.ID, func() { close(done) })
			select {
			case <-done:
			case <-ctx.Done():
			case <-time.After(silence):
			}
		}
	}
}

// ask makes one attempt on the servers. A waiter also queues on its own.
func (s *session) ask(ctx context.Context, c driver.Claim, w *waiter, members []*member) (all, heard votes[driver.Status]) {
	var at *member
	if w != nil {
		at = w.at
	}
	if len(members) == 1 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, silence)
		defer cancel()
	}
	return poll(ctx, s, members, c.ID,
		func(m *member) (driver.Status, error) { return m.acquire(c, m == at) },
		func(heard votes[driver.Status]) bool {
			placed := at == nil || slices.ContainsFunc(heard, func(v *ballot) bool { return v.member == at })
			return heard.count(granted) >= s.majority || heard.count(busy) >= s.majority && placed
		})
}

// confirm writes the highest of the servers' fences back to a majority. Any later
// majority meets one of those, and so gets a higher fence.
func (s *session) confirm(ctx context.Context, c driver.Claim, all, heard votes[driver.Status]) (driver.Grant, error) {
	for _, v := range heard {
		if granted(v) {
			c.Fence = max(c.Fence, v.value.Fence)
		}
	}
	members := make([]*member, len(all))
	for i, v := range all {
		members[i] = v.member
	}
	done := func(heard votes[time.Time]) bool { return heard.count(succeeded) >= s.majority }
	_, confirmed := poll(ctx, s, members, c.ID, func(m *member) (time.Time, error) {
		switch v := all[slices.Index(members, m)]; {
		case !granted(v):
			if v.value.Ticket != 0 {
				m.undo(c)
			}
			return time.Time{}, errNotGranted
		case v.value.Fence == c.Fence:
			return v.value.Until, nil
		default:
			return v.value.Until, m.setFence(c)
		}
	}, done)
	if !done(confirmed) {
		return driver.Grant{}, noMajority(ctx, s, confirmed)
	}
	var deadlines []time.Time
	for _, v := range confirmed {
		if v.err == nil {
			deadlines = append(deadlines, v.value)
		}
	}
	return driver.Grant{Fence: c.Fence, Until: s.agreed(deadlines)}, nil
}

// errNotGranted counts as no answer, so that poll waits for those that matter.
var errNotGranted = driver.Unavailable(errors.New("not granted"))

// agreed returns the time until which a majority keeps a claim.
func (s *session) agreed(deadlines []time.Time) time.Time {
	slices.SortFunc(deadlines, time.Time.Compare)
	return deadlines[len(deadlines)-s.majority]
}

// refusal explains an attempt that fell short, and says on which server the claim
// keeps its place or its turn.
func (s *session) refusal(ctx context.Context, w *waiter, heard votes[driver.Status]) (status driver.Status, keep *member, err error) {
	if heard.errors(driver.ErrLost)+heard.errors(errSpoiled) > 0 {
		return status, nil, driver.ErrLost // under a new id it can use every server again
	}
	if heard.count(succeeded) < s.majority {
		return status, nil, noMajority(ctx, s, heard)
	}
	var own *ballot
	seats := map[string]int{} // by holder
	for _, v := range heard {
		if w != nil && v.member == w.at && v.err == nil {
			own = v
		}
		if v.value.Pause > 0 && (status.Pause == 0 || v.value.Pause < status.Pause) {
			status.Pause, status.PauseReason = v.value.Pause, v.addr+": "+v.value.PauseReason
		}
		if busy(v) && len(v.value.Holders) > 0 {
			id := v.value.Holders[0].ID
			if seats[id]++; status.Holders == nil || seats[id] > seats[status.Holders[0].ID] {
				status.Holders = v.value.Holders
			}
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
		if ahead := own.value.Holders; len(ahead) > 0 && seats[ahead[0].ID] < s.majority {
			status.Recheck = min(status.Recheck, maxRetry) // a leftover will wake nobody
		}
		return status, own.member, nil
	}
	w.attempts++
	retry := min(minRetry<<min(w.attempts, 10), maxRetry)
	status.Recheck = retry/2 + rand.N(retry/2)
	held := status.Holders != nil && seats[status.Holders[0].ID] >= s.majority
	switch {
	case own == nil || !granted(own):
		w.aside = w.aside && !held
	case w.attempts%maxSplits == 0:
		w.aside = !held
	default:
		keep, status.Ticket = own.member, turnTicket
	}
	return status, keep, nil
}

// checkDistinct refuses a server that is listed under two addresses, since it
// would vote twice.
func (s *session) checkDistinct() error {
	for i, m := range s.members {
		for _, other := range s.members[:i] {
			if id := m.Server(); id != "" && id == other.Server() {
				return fmt.Errorf("%w: %s and %s are the same server: list it once", driver.ErrUnsafe, other.addr, m.addr)
			}
		}
	}
	return nil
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
	if !w.aside {
		first = members[max(slices.IndexFunc(members, (*member).granting), 0)]
	}
	if former := w.at; former != nil && former != first {
		former.after(c.ID, func() { former.undo(c) })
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
