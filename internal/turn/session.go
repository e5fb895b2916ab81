// Package turn passes a hot lock from one of a client's callers to the next, with no wait
// for the store between them. This is known as lock cohorting: the cohort is the client's
// callers on one name, and a turn is a series of holds that they pass to each other.
//
// Every caller keeps a claim of its own in the store's queue, which stays first come, first
// served. Two things make that fast.
//
//   - Callers of a hot name join the queue in batches, so that they stand next to each
//     other. See join.go.
//   - When one of them holds, the store reserves fences for those right behind it. Each then
//     hands the lock on by itself. The turn is then dirty, as a write-behind cache is, until
//     it has been flushed to the store in the background. See pass.go.
//
// A turn is safe because nobody can be granted past a live waiter. So a claim that has only
// finished claims ahead of it has the lock for as long as the store keeps it as a waiter.
//
// While a turn is dirty, the store shows a finished claim as the holder. Nobody may know that
// one's token, or another process could resume it: see [Session.Expose].
package turn

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/resend"
)

// A Session stands between a client and its store's session, and is the store's listener.
// It is safe for concurrent use. A name that nobody waits for passes straight through.
type Session struct {
	driver.Session
	passer   driver.Passer // nil if the store has no turns
	listener driver.Listener
	open     context.Context // no lock is passed on once it has ended
	requests context.Context // of those in the background; it ends at Close
	shut     context.CancelFunc
	discard  func(driver.Claim)

	inUse   atomic.Int32 // len(cohorts)
	mu      sync.Mutex
	cohorts map[string]*cohort     // by name
	members map[string]*member     // by id
	ending  map[chan struct{}]bool // each is closed when a turn's last request has ended
}

// Open opens the store. open ends when the client begins to close. discard must have a claim
// released in the background, and must not block.
func Open(open context.Context, store driver.Store, l driver.Listener, discard func(driver.Claim)) *Session {
	s := &Session{listener: l, open: open, discard: discard, cohorts: map[string]*cohort{}, members: map[string]*member{}}
	s.ending = map[chan struct{}]bool{}
	s.requests, s.shut = context.WithCancel(context.Background())
	s.Session = store.Open(storeListener{l, s})
	s.passer, _ = s.Session.(driver.Passer)
	return s
}

// Drain is called once open has ended. It flushes every turn, so that the store has
// each holder, which can then be released by another session.
func (s *Session) Drain(ctx context.Context) {
	var holders []string
	s.update(func(*deferredCalls) {
		for _, k := range s.cohorts {
			if t := k.turn; t != nil {
				holders, t.flushDue = append(holders, t.holder.claim.ID), true
				s.flush(t)
			}
		}
	})
	for _, id := range holders {
		_ = s.awaitFlush(ctx, id) // if not, those that are done are discarded
		s.Ended(id)
	}
	var ending []chan struct{}
	s.update(func(*deferredCalls) { ending = slices.Collect(maps.Keys(s.ending)) })
	for _, ended := range ending {
		_ = await(ctx, ended)
	}
}

// Close is that of driver.Session.
func (s *Session) Close() error {
	s.shut()
	return s.Session.Close()
}

// Len returns how many names and claims it knows.
func (s *Session) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.cohorts) + len(s.members)
}

// deferredCalls are calls that must wait until s.mu is released.
type deferredCalls []func()

func (e *deferredCalls) add(f func()) { *e = append(*e, f) }

// update calls change under s.mu, and then makes the calls that it has asked for.
func (s *Session) update(change func(*deferredCalls)) {
	var later deferredCalls
	s.mu.Lock()
	change(&later)
	s.mu.Unlock()
	for _, f := range later {
		f()
	}
}

// withMember is update, if the claim is a member.
func (s *Session) withMember(id string, change func(*member, *deferredCalls)) {
	if s.inUse.Load() == 0 {
		return
	}
	s.update(func(later *deferredCalls) {
		if m := s.members[id]; m != nil {
			change(m, later)
		}
	})
}

// Acquire is that of driver.Session. first says that no request for the claim can have
// reached the store before.
func (s *Session) Acquire(ctx context.Context, c driver.Claim, queue, first bool) (driver.Status, error) {
	eligible := s.passer != nil && first && queue && c.Mode == driver.Exclusive && !c.Fixed && c.MinHold == 0
	if s.inUse.Load() > 0 {
		if status, ok := s.answerLocally(&c, eligible); ok {
			return status, nil
		}
		if err := s.beforeRequest(ctx, &c, first); err != nil {
			return driver.Status{}, err
		}
	}
	status, err := s.Session.Acquire(ctx, c, queue)
	if eligible && err == nil && status.Fence == 0 && status.Pause == 0 {
		s.update(func(later *deferredCalls) {
			m := s.addMember(&c)
			s.record(m, &status, later)
			s.flush(m.cohort.turn)
		})
	} else if !first {
		s.withMember(c.ID, func(m *member, later *deferredCalls) {
			if m.polling = false; err == nil {
				s.record(m, &status, later)
			} else if !m.passed {
				s.remove(m, later) // the request may still arrive, so its place is in doubt
			}
		})
	}
	return status, err
}

// answerLocally says "wait" with no request to a newcomer that is to join in a batch, and to a
// waiter that will be passed the lock in this turn.
func (s *Session) answerLocally(c *driver.Claim, eligible bool) (status driver.Status, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k, m, now := s.cohorts[c.Name], s.members[c.ID], time.Now()
	switch {
	case eligible && k != nil && k.shouldBatch(now):
		m = s.addMember(c)
		s.addToBatch(m)
	case m != nil && m.state == queued && m.claim.Fence != 0 && k.turn.canPass(now):
	default:
		if m != nil {
			m.polling = true
		}
		return status, false
	}
	// The waiter's next poll fetches the store's own advice on when to ask.
	return driver.Status{Holders: k.holders, Ticket: m.reportedTicket, Recheck: shortHold}, true
}

// beforeRequest brings the store up to date with what must precede an Acquire.
func (s *Session) beforeRequest(ctx context.Context, c *driver.Claim, first bool) (err error) {
	joins := first // a newcomer must not overtake those who wait in a batch
	s.withMember(c.ID, func(m *member, _ *deferredCalls) { joins = m.state == batched })
	if joins {
		if err := s.awaitJoin(ctx, c.Name); err != nil {
			return err
		}
	}
	if err := s.awaitFlush(ctx, c.ID); err != nil {
		return err
	}
	s.withMember(c.ID, func(m *member, later *deferredCalls) {
		if m.state == failed {
			err = m.joinErr
			s.remove(m, later)
		} else if m.passed && m.cohort.turn.refused {
			err = driver.ErrLost
		}
	})
	return err
}

// Renew flushes the turn of each hold first. A flush that is slow does not hold up the
// other renewals.
func (s *Session) Renew(ctx context.Context, batch []driver.Renewal) {
	if s.inUse.Load() == 0 {
		s.Session.Renew(ctx, batch)
		return
	}
	flushCtx := ctx
	if len(batch) > 1 {
		var cancel context.CancelFunc
		flushCtx, cancel = context.WithTimeout(ctx, shortHold)
		defer cancel()
	}
	var known []driver.Renewal
	for i := range batch {
		r := &batch[i]
		if r.Err = s.awaitFlush(flushCtx, r.Claim.ID); r.Err == nil {
			known = append(known, *r)
		}
	}
	if len(known) > 0 {
		s.Session.Renew(ctx, known)
	}
	for i := range batch {
		if batch[i].Err == nil {
			batch[i], known = known[0], known[1:]
		}
	}
}

// FlushHold returns once the store has heard of the hold, and makes that the last of its turn. It
// must precede a request that only a holder may make, and that could still arrive after its release.
func (s *Session) FlushHold(ctx context.Context, id string) error {
	s.withMember(id, func(m *member, _ *deferredCalls) { m.exposed = true })
	return s.awaitFlush(ctx, id)
}

// Downgrade is that of driver.Session.
func (s *Session) Downgrade(ctx context.Context, c driver.Claim) error {
	if err := s.FlushHold(ctx, c.ID); err != nil {
		return err
	}
	return s.Session.Downgrade(ctx, c)
}

// Inspect shows all that this client's callers have done before.
func (s *Session) Inspect(ctx context.Context, name string) (driver.Queue, error) {
	if s.inUse.Load() > 0 {
		var holder string
		s.update(func(*deferredCalls) {
			if k := s.cohorts[name]; k != nil && k.turn != nil {
				holder = k.turn.holder.claim.ID
			}
		})
		if err := s.awaitJoin(ctx, name); err != nil {
			return driver.Queue{}, err
		}
		if err := s.awaitFlush(ctx, holder); err != nil {
			return driver.Queue{}, err
		}
	}
	return s.Session.Inspect(ctx, name)
}

// Expose must precede the showing of a hold's token. It returns once the store has heard of
// that hold, or its reservation has run out. Its release then goes through the store.
func (s *Session) Expose(id string) {
	var lags bool
	s.withMember(id, func(m *member, _ *deferredCalls) { m.exposed, lags = true, m.state == holding && m.isDirty() })
	if !lags {
		return
	}
	ctx, cancel := context.WithTimeout(s.requests, driver.WaiterLife)
	defer cancel()
	for s.awaitFlush(ctx, id) != nil && resend.Sleep(ctx, shortHold) {
		continue
	}
}

// Ended is called when a lease ends by anything but its release. It does not block.
func (s *Session) Ended(id string) {
	s.withMember(id, func(m *member, later *deferredCalls) {
		if m.state == holding {
			s.remove(m, later)
		}
	})
}
