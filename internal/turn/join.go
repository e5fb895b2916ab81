package turn

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	// maxBatchDelay is half of the 50 ms by which a caller may be overtaken. The rest is for the request.
	maxBatchDelay = 25 * time.Millisecond
	// timerSlack is how late a timer can fire in a process that is idle.
	timerSlack = time.Millisecond
)

// A joinBatch is the callers that join the store's queue together.
type joinBatch struct {
	members []*member
	due     time.Time
	timer   *time.Timer
	sent    bool
	joined  chan struct{} // closed when the store has answered, or has failed to
}

// shouldBatch reports whether a newcomer should wait for others. It does behind an earlier
// batch, to keep the order. Otherwise it does only on a hot name where more of this client's
// callers are likely to come.
func (k *cohort) shouldBatch(now time.Time) bool {
	hot := k.shortHolds >= hotAfter && now.Sub(k.released) < shortHold
	return k.filling != nil || len(k.joining) > 0 || hot && (len(k.queue) > 1 || k.hasRivals() && (k.size > 0 || k.passed))
}

// hasRivals reports whether other clients wanted the lock around the cohort's last hold.
func (k *cohort) hasRivals() bool { return k.released.Sub(k.rivalSeen) < shortHold }

// addToBatch adds m to the next batch. That waits about as long as the store's queue last took, so
// the queue does not run dry meanwhile, and every client's callers are delayed alike.
func (s *Session) addToBatch(m *member) {
	k := m.cohort
	m.reportedTicket = k.lastTicket
	if last := len(k.joining) - 1; k.filling == nil && last >= 0 && !k.joining[last].sent && len(k.joining[last].members) < maxBatch {
		m.batch = k.joining[last] // which still waits for the one before it
		m.batch.members = append(m.batch.members, m)
		return
	}
	if k.filling == nil {
		window := min(k.lastWait*4/3, maxBatchDelay)
		window -= rand.N(window/2 + 1) // or two clients whose claims have interleaved would do so again
		r := &joinBatch{due: m.asked.Add(window), joined: make(chan struct{})}
		r.timer = time.AfterFunc(window, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if k.filling == r {
				s.send(k)
			}
		})
		k.filling = r
	}
	m.batch = k.filling
	m.batch.members = append(m.batch.members, m)
	s.sendIfDue(k, m.asked)
}

// sendIfDue keeps a batch from waiting on its timer while the lock could fall idle. Without
// rivals, only the client's own waiters keep that busy.
func (s *Session) sendIfDue(k *cohort, now time.Time) {
	r := k.filling
	if r == nil {
		return
	}
	outnumbersQueue := !k.hasRivals() && len(r.members) >= len(k.queue)
	// The cohort's last hold has just ended, and the batch is due sooner than a timer can be trusted to fire.
	nearlyDue := k.size == len(r.members) && k.released.Equal(now) && r.due.Sub(now) < timerSlack
	if len(r.members) == maxBatch || !now.Before(r.due) || outnumbersQueue || nearlyDue {
		s.send(k)
	}
}

// send has the batch that is filling join the queue, after those before it.
func (s *Session) send(k *cohort) {
	k.filling.timer.Stop()
	if k.joining, k.filling = append(k.joining, k.filling), nil; len(k.joining) == 1 {
		go s.join(k)
	}
}

// join sends the cohort's batches one by one, which keeps them in order.
func (s *Session) join(k *cohort) {
	for more := true; more; {
		s.mu.Lock()
		r := k.joining[0]
		r.sent, r.members = true, slices.DeleteFunc(r.members, func(m *member) bool { return m.state == gone })
		batch := make([]driver.Request, len(r.members))
		for i, m := range r.members {
			batch[i].Claim = m.claim
		}
		s.mu.Unlock()
		if len(batch) > 0 {
			s.passer.QueueAll(s.open, batch)
		}
		s.update(func(later *deferredCalls) {
			// The holder comes last, so that its turn finds the others queued.
			for _, granted := range []bool{false, true} {
				for i, m := range r.members {
					if (batch[i].Status.Fence != 0) == granted {
						s.joined(m, &batch[i], later)
					}
				}
			}
			k.joining, r.members = k.joining[1:], nil
			more = len(k.joining) > 0
			s.flush(k.turn)
			close(r.joined)
		})
	}
}

// joined takes the store's answer for one member of a batch.
func (s *Session) joined(m *member, r *driver.Request, later *deferredCalls) {
	id, grant := m.claim.ID, r.Status.Grant
	switch {
	case m.state != batched: // the store's notification was quicker
	case r.Err != nil:
		m.state, m.joinErr = failed, r.Err
		later.add(func() { s.listener.Check(id) })
	case grant.Fence != 0:
		s.beginTurn(m, grant.Fence, later)
		later.add(func() { s.listener.Granted(id, grant.Fence, grant.Until.Sub(m.asked)) })
	default:
		s.record(m, &r.Status, later)
	}
}

// awaitJoin returns once those who wait in batches on name are in the store's queue.
func (s *Session) awaitJoin(ctx context.Context, name string) error {
	var last *joinBatch
	s.update(func(*deferredCalls) {
		if k := s.cohorts[name]; k != nil {
			if k.filling != nil {
				s.send(k)
			}
			if len(k.joining) > 0 {
				last = k.joining[len(k.joining)-1]
			}
		}
	})
	if last == nil {
		return nil
	}
	return await(ctx, last.joined)
}

func await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", driver.ErrNotSent, ctx.Err())
	}
}
