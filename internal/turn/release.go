package turn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/batonlock/baton/driver"
)

// A releasePlan is what a Release has to do.
type releasePlan struct {
	after   <-chan struct{} // decide again, once this is closed
	settled bool            // nothing is left to do: the store never had the claim, or a flush will release it
	unsure  bool            // a request for the claim may be on its way
	// ahead are claims that the store may still have before it. If dirty is set, the
	// store may still have the claim itself as a waiter.
	ahead []driver.Claim
	dirty bool
	ended chan struct{} // is in Session.ending if there are any ahead
}

// Release hands the lock to the next member if it can, and otherwise asks the store.
func (s *Session) Release(ctx context.Context, c driver.Claim, how driver.Leave) error {
	var d releasePlan
	for {
		d = releasePlan{}
		s.withMember(c.ID, func(m *member, later *deferredCalls) { d = s.planRelease(m, how, later) })
		if d.after == nil {
			break
		}
		if err := await(ctx, d.after); err != nil {
			return err
		}
	}
	if d.settled {
		return nil
	}
	how.Unsure = how.Unsure || d.unsure
	if len(d.ahead) == 0 {
		return s.Session.Release(ctx, c, how)
	}

	defer s.update(func(*deferredCalls) {
		delete(s.ending, d.ended)
		close(d.ended)
	})
	last := driver.Pass{Name: c.Name, Done: d.ahead}
	if d.dirty {
		last.Done = append(d.ahead, c)
	}
	if _, err := s.passer.Pass(ctx, last); err != nil {
		for _, c := range d.ahead {
			s.discard(c)
		}
		// Whatever err is, the caller must retry as after an unknown outcome, and take ErrNotHeld for success.
		return fmt.Errorf("%w: %s", driver.ErrUnavailable, err.Error())
	}
	if d.dirty && !how.Unsure {
		return nil
	}
	if err := s.Session.Release(ctx, c, how); !d.dirty || !errors.Is(err, driver.ErrNotHeld) {
		return err
	}
	return nil
}

// planRelease takes m out of its cohort, unless it has to wait for an answer first.
func (s *Session) planRelease(m *member, how driver.Leave, later *deferredCalls) (d releasePlan) {
	k, t := m.cohort, m.cohort.turn
	switch {
	case m.state == holding:
		return s.planHolderRelease(m, how, later)
	case m.state == done:
		return d // a waiter that has given up, whose release is being repeated
	case m.state == batched && m.batch.sent:
		return releasePlan{after: m.batch.joined}
	case m.state == queued && t != nil && (m.claim.Fence != 0 || t.request != nil && t.request.next != nil):
		// The turn may come to it before its release has arrived.
		k.dequeue(m)
		m.state, t.done = done, append(t.done, m)
		return d
	}
	d.settled, d.unsure = m.state == batched, m.state == failed
	s.remove(m, later)
	return d
}

func (s *Session) planHolderRelease(m *member, how driver.Leave, later *deferredCalls) releasePlan {
	k, t, now := m.cohort, m.cohort.turn, time.Now()
	isShort := now.Sub(m.since) < shortHold
	if len(k.queue) > 0 && isShort && !how.Unsure && !m.exposed && s.open.Err() == nil {
		if next := k.queue[0]; next.claim.Fence != 0 && !next.polling && t.canPass(now) {
			k.released, k.lastWait = now, now.Sub(next.since)
			s.pass(t, next, now, later)
			s.sendIfDue(k, now)
			return releasePlan{settled: true}
		} else if next.claim.Fence == 0 && !t.noMoreFences && t.request != nil && t.request.next != nil {
			return releasePlan{after: t.request.answered}
		}
	}
	if k.released, k.shortHolds = now, min(k.shortHolds+1, hotAfter); !isShort {
		k.shortHolds = 0
	}
	ahead := s.endTurn(k)
	s.sendIfDue(k, now)
	if !t.dirty {
		return releasePlan{} // any that are done have given up, and have releases of their own
	}
	d := releasePlan{ahead: ahead, dirty: !t.refused, ended: make(chan struct{})}
	s.ending[d.ended] = true
	return d
}

// pass makes next the holder.
func (s *Session) pass(t *turn, next *member, now time.Time, later *deferredCalls) {
	next.cohort.dequeue(next)
	t.holder.state, t.done = done, append(t.done, t.holder)
	next.state, next.since, next.passed = holding, now, true
	t.holder, t.dirty = next, true
	s.flush(t)
	s.scheduleFlush(t)

	id, fence := next.claim.ID, next.claim.Fence
	span := min(t.validUntil.Sub(next.asked), t.reserved.Add(next.claim.Life).Sub(next.asked))
	later.add(func() { s.listener.Granted(id, fence, span) })
}
