package zkstore

import (
	"context"
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	tidyEvery = 100 * time.Millisecond
	// tidyPerClaim spaces out the rounds of a client with very many claims, since each visits all.
	tidyPerClaim = 10 * time.Microsecond
	// idleFor is how long a ZooKeeper session without claims stays open.
	idleFor = time.Minute
)

// tidy runs while the session has conns. A ZooKeeper session outlives the claims
// that the client has stopped renewing or asking for, so their nodes are removed
// here.
func (s *session) tidy() {
	for more, claims := true, 0; more; {
		time.Sleep(max(tidyEvery, time.Duration(claims)*tidyPerClaim))
		now := time.Now()
		s.mu.Lock()
		claims = len(s.claims)
		for _, k := range s.claims {
			k.ending = k.ending || k.lapsed(now)
			if k.ending && k.calls == 0 && !s.closed {
				s.evictions.Add(k.spec, driver.Leave{}, now.Add(maxTimeout))
			}
		}
		s.conns = slices.DeleteFunc(s.conns, func(c *pooled) bool {
			if c.allocated > 0 {
				c.used = now
			}
			if c.ended() || now.Sub(c.used) > idleFor {
				go c.closeSession()
				return true
			}
			if c.isUp() {
				s.claimSweeper.startIfDue(c.conn, now)
				s.valueSweeper.startIfDue(c.conn, now)
			}
			if now.After(s.pruner.due) && s.pruner.busy == nil && c.isUp() {
				s.prune(c.conn, now.Add(-pruneAfter))
			}
			return false
		})
		more = !s.closed && len(s.conns)+len(s.claims) > 0
		s.tidying = more
		s.mu.Unlock()
	}
}

// lapsed needs session.mu. A waiter's limit is generous, so that a client that
// is slow to ask again does not lose its place.
func (k *claim) lapsed(now time.Time) bool {
	if k.held {
		return now.After(k.expiry)
	}
	return k.list.asking == 0 && now.Sub(k.list.asked) > callWait+2*driver.Heartbeat
}

// evict removes the leased node of a claim that is ending. Others end by their own expiry.
func (s *session) evict(_ context.Context, spec driver.Claim, _ driver.Leave) error {
	k, done := s.lockClaim(spec)
	defer done()
	s.mu.Lock()
	ending := k != nil && k.ending && s.known(spec) == k
	s.mu.Unlock()
	if !ending {
		return nil
	}
	if k.conn != nil && !k.conn.ended() {
		err := s.modify(k, k.spec, func(_ *conn, st claimNodes, ch *change) error {
			if st.main != nil && st.main.kind == leased {
				ch.deleteAll(st.main)
			}
			return nil
		})
		if err != nil {
			return s.store.classify(err)
		}
	}
	s.forget(k)
	s.listener.Check(k.spec.ID)
	return nil
}
