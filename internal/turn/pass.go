package turn

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
)

// flushAfter is how long a turn goes on before it is flushed. Most have ended by then.
const flushAfter = 5 * time.Millisecond

// A turn is a series of holds by one cohort. Session.mu guards it.
type turn struct {
	holder   *member
	done     []*member   // they have left, but the store may still have them ahead of the holder
	dirty    bool        // the store may not know that holder holds
	flushDue bool        // flushAfter has passed, or someone waits for the flush
	timer    *time.Timer // that sets flushDue; nil unless it is running
	// refused says that the store no longer had the holder in its place.
	refused bool

	request *passRequest // in flight

	needsFences  bool      // some waiting members have not had a fence asked for
	noMoreFences bool      // no more fences are to be asked for
	reserved     time.Time // no later than when the store last reserved fences
	validUntil   time.Time // until when the store keeps the waiters that have those
}

// A passRequest is one call of driver.Passer.Pass.
type passRequest struct {
	holder   *member
	done     int // how many of turn.done it names
	next     []*member
	sent     time.Time
	err      error
	answered chan struct{}
}

// canPass reports whether the holder could hand the lock on now. t may be nil.
func (t *turn) canPass(now time.Time) bool {
	return t != nil && !t.holder.exposed && now.Sub(t.holder.since) < shortHold && t.validUntil.Sub(now) > driver.Heartbeat
}

// beginTurn returns the turn that starts because the store has granted m, or nil if that is no news.
func (s *Session) beginTurn(m *member, fence int64, later *deferredCalls) *turn {
	k, now := m.cohort, time.Now()
	if m.state == holding && m.claim.Fence == fence {
		return nil
	}
	if k.turn != nil {
		// Its holder has been forced out, or has lapsed. The fences that it had reserved are below this one.
		if s.remove(k.turn.holder, later); m.state == gone {
			return nil
		}
	}
	if k.lastWait /= 2; m.state == queued {
		k.lastWait = now.Sub(m.since)
		k.dequeue(m)
	}
	m.state, m.since, m.claim.Fence = holding, now, fence
	// Fences are reserved only on a hot name. After an empty reservation they are not for a while,
	// unless the next waiter joined with m: other clients' claims are probably in between.
	together := len(k.queue) > 0 && m.batch != nil && k.queue[0].batch == m.batch
	k.turn = &turn{holder: m, needsFences: true, noMoreFences: k.shortHolds < hotAfter || !together && now.Sub(k.emptyReservation) < shortHold}
	return k.turn
}

// endTurn forgets the holder and those that are done, and returns the claims of the latter.
func (s *Session) endTurn(k *cohort) (ahead []driver.Claim) {
	t := k.turn
	if k.stopReserving(); t.timer != nil {
		t.timer.Stop()
	}
	for _, m := range t.done {
		ahead = append(ahead, m.claim)
		s.forget(m)
	}
	s.forget(t.holder)
	k.turn, k.passed = nil, t.holder.passed
	return ahead
}

// stopReserving makes the holder the last of its turn.
func (k *cohort) stopReserving() {
	k.turn.noMoreFences = true
	for _, m := range k.queue[:min(len(k.queue), 2*maxBatch)] {
		m.claim.Fence = 0
	}
}

// scheduleFlush has the turn flushed within flushAfter.
func (s *Session) scheduleFlush(t *turn) {
	if t.timer != nil {
		return
	}
	k := t.holder.cohort
	t.timer = time.AfterFunc(flushAfter, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		t.timer, t.flushDue = nil, true
		s.flush(k.turn)
	})
}

// flush starts a request if the turn is dirty and due, or needs fences. t may be nil.
func (s *Session) flush(t *turn) {
	if t == nil || t.request != nil || t.refused {
		return
	}
	k := t.holder.cohort
	next := k.queue[:min(len(k.queue), maxBatch)]
	// More fences are asked for while half of the next waiters still have theirs.
	asks := t.needsFences && !t.noMoreFences && len(next) > 0 && next[len(next)/2].claim.Fence == 0
	if due := t.dirty && t.flushDue; !asks && !due {
		return
	}
	r := &passRequest{holder: t.holder, sent: time.Now(), answered: make(chan struct{})}
	pass := driver.Pass{Name: k.name, Holder: t.holder.claim}
	if t.dirty {
		r.done, pass.Done = len(t.done), claimsOf(t.done)
	}
	if asks {
		r.next, pass.Next, t.needsFences = slices.Clone(next), claimsOf(next), false
	}
	t.request, t.flushDue = r, false
	go func() {
		reservation, err := s.passer.Pass(s.requests, pass)
		s.update(func(later *deferredCalls) {
			if t.request, r.err = nil, err; k.turn == t {
				s.flushed(t, r, &reservation, later)
			}
			close(r.answered)
		})
	}()
}

func claimsOf(members []*member) []driver.Claim {
	claims := make([]driver.Claim, len(members))
	for i, m := range members {
		claims[i] = m.claim
	}
	return claims
}

// flushed takes the store's answer to a request of a turn that is still going on.
func (s *Session) flushed(t *turn, r *passRequest, reservation *driver.Reservation, later *deferredCalls) {
	k := t.holder.cohort
	if r.err != nil {
		// Where the outcome is unknown, the holder's next renewal flushes again.
		if k.stopReserving(); errors.Is(r.err, driver.ErrLost) {
			t.refused = t.dirty
			id := t.holder.claim.ID
			later.add(func() { s.listener.Check(id) })
		}
		return
	}
	for _, m := range t.done[:r.done] {
		s.forget(m)
	}
	t.done, t.dirty = t.done[r.done:], t.holder != r.holder
	if r.next != nil && !t.noMoreFences {
		t.reserve(r.next, r.sent, reservation)
	}
	s.flush(t)
}

// reserve gives the waiters their fences, in place of any that they had. The store reserved
// them no earlier than at. A nil waiter is one that is no member.
func (t *turn) reserve(next []*member, at time.Time, reservation *driver.Reservation) {
	k, fences := t.holder.cohort, reservation.Fences
	k.stopReserving()
	waiting := k.queue
	for i, m := range next[:len(fences)] {
		if len(waiting) > 0 && waiting[0] == m {
			m.claim.Fence, waiting = fences[i], waiting[1:]
		} else if m == nil || m.state != holding && m.state != done && !m.passed {
			break // one ahead of it is unaccounted for
		}
	}
	if reservation.Rivals {
		k.rivalSeen = time.Now()
	}
	if len(fences) == 0 {
		k.emptyReservation = at
	}
	t.reserved, t.validUntil = at, reservation.Until
	t.noMoreFences, t.needsFences = reservation.Rivals, t.needsFences || len(fences) >= maxBatch/2
}

// awaitFlush returns once the store has heard what became of the claim, which need not be a member.
func (s *Session) awaitFlush(ctx context.Context, id string) error {
	for {
		var r *passRequest
		s.withMember(id, func(m *member, _ *deferredCalls) {
			if t := m.cohort.turn; m.isDirty() {
				t.flushDue = t.request == nil // or else that request is awaited first
				s.flush(t)
				r = t.request
			}
		})
		if r == nil {
			return nil
		}
		if err := await(ctx, r.answered); err != nil {
			return err
		} else if r.err != nil && !errors.Is(r.err, driver.ErrLost) { // which is an answer
			return r.err
		}
	}
}
