package quorumstore

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
)

type ballot = vote[driver.Status]

func granted(v *ballot) bool { return v.err == nil && v.value.Fence != 0 }
func busy(v *ballot) bool    { return v.err == nil && v.value.Fence == 0 && v.value.Pause == 0 }

func (s *session) Acquire(ctx context.Context, c driver.Claim, queue bool) (driver.Status, error) {
	if c.Mode != driver.Exclusive {
		return driver.Status{}, errOnlyExclusive
	}
	if !queue {
		return s.try(ctx, c)
	}
	members := s.reachable()
	w, joins := s.waiter(c, members)
	if joins && len(s.responsive()) >= s.majority {
		// Others here wait already, so trying every server would be in vain.
		_, heard := s.ask(ctx, c, w, []*member{w.at})
		if heard.count(busy) == 1 {
			return heard[0].value, nil
		}
	}
	status, _, err := s.attempt(ctx, c, w, members)
	return status, err
}

// maxRevotes bounds a try. A holder whose majority includes a dead server looks
// like a split vote for as long as it holds.
const maxRevotes = 8

// try votes again while the servers are split between it and others. Otherwise
// all of them would be refused a lock that nobody holds.
func (s *session) try(ctx context.Context, c driver.Claim) (driver.Status, error) {
	for revotes := 0; ; revotes++ {
		start := time.Now()
		status, heard, err := s.attempt(ctx, c, nil, s.reachable())
		if status.Fence != 0 {
			return status, nil
		}
		if s.awaitUndo(ctx, c, heard); err != nil {
			return status, err
		}
		// One that every server refused is in nobody's way, and leaves it to the others.
		refusals := heard.count(busy)
		if refusals == 0 || refusals == len(s.members) || s.held(heard, status.Holders) || revotes == maxRevotes {
			return status, nil
		}
		select {
		case <-time.After(rand.N(min(max(time.Since(start), minRetry)<<(revotes+1), slowAfter))):
		case <-ctx.Done():
			return status, nil
		}
	}
}

// attempt gets the claim a majority, or starts to undo what it got. w is nil for a try.
func (s *session) attempt(ctx context.Context, c driver.Claim, w *waiter, members []*member) (driver.Status, votes[driver.Status], error) {
	all, heard := s.ask(ctx, c, w, members)
	err := s.checkDistinct()
	if err == nil && heard.count(granted) >= s.majority {
		var grant driver.Grant
		if grant, err = s.confirm(ctx, c, all, heard); err == nil {
			s.stopWaiting(c)
			return driver.Status{Grant: grant}, heard, nil
		}
	}

	var status driver.Status
	keep := (*member)(nil)
	if err == nil {
		status, keep, err = s.refusal(ctx, w, heard)
	}
	for _, v := range all {
		v.enqueue(c.ID, func() {
			switch {
			case v.member == keep:
			case granted(v) || v.value.Ticket != 0:
				v.undo(c)
			case w == nil && err == nil && errors.Is(v.err, driver.ErrUnavailable):
				v.undoLater(c) // no Release follows a refused try
			}
		})
	}
	return status, heard, err
}

// awaitUndo lets a try that failed leave nothing behind by the time it returns.
func (s *session) awaitUndo(ctx context.Context, c driver.Claim, heard votes[driver.Status]) {
	for _, v := range heard {
		if granted(v) {
			done := make(chan struct{})
			v.enqueue(c.ID, func() { close(done) })
			select {
			case <-done:
			case <-ctx.Done():
			case <-time.After(slowAfter):
			}
		}
	}
}

// ask puts the claim to the servers. A waiter also queues on its own.
func (s *session) ask(ctx context.Context, c driver.Claim, w *waiter, members []*member) (all, heard votes[driver.Status]) {
	var at *member
	if w != nil {
		at = w.at
	}
	if len(members) == 1 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, slowAfter)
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
