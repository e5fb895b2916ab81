package zkstore

import (
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	tidyEvery = 100 * time.Millisecond
	// idleFor is how long a ZooKeeper session without claims stays open.
	idleFor = time.Minute
)

// tidy runs while the session has conns. A ZooKeeper session outlives the claims
// that the client has stopped renewing or asking for, so their nodes are removed
// here.
func (s *session) tidy() {
	for more := true; more; {
		time.Sleep(tidyEvery)
		now := time.Now()
		s.mu.Lock()
		inUse := map[*conn]bool{}
		for _, k := range s.claims {
			inUse[k.conn] = true
			if !s.closed && !k.evicted && (k.doomed || k.lapsed(now)) {
				k.doomed, k.evicted = true, true
				go s.evict(k)
			}
		}
		s.conns = slices.DeleteFunc(s.conns, func(c *pooled) bool {
			if inUse[c.conn] {
				c.used = now
			}
			if c.ended() || now.Sub(c.used) > idleFor {
				go c.finish()
				return true
			}
			if now.After(s.sweeper.due) {
				s.startSweep(c.conn)
			}
			return false
		})
		more = !s.closed && len(s.conns)+len(s.claims) > 0
		s.tidying = more
		s.mu.Unlock()
	}
}

// lapsed needs session.mu. A waiter's limit is above the time that one Acquire
// can take, so that an outage does not cost it its place.
func (k *claim) lapsed(now time.Time) bool {
	if k.held {
		return now.After(k.keep)
	}
	return now.Sub(k.line.asked) > callWait+2*driver.Heartbeat
}

// evict removes the claim's leased node. Others end by their own expiry.
func (s *session) evict(k *claim) {
	k.busy.Lock()
	defer k.busy.Unlock()
	defer s.evictAgain(k)
	if k.conn != nil && !k.conn.ended() {
		err := s.amend(k, k.spec, func(_ *conn, st standing, ch *change) error {
			if st.main != nil && st.main.kind == leased {
				ch.deleteAll(st.main)
			}
			return nil
		})
		if err != nil {
			return
		}
	}
	s.forget(k)
	s.listener.Check(k.spec.ID)
}

// evictAgain leaves a claim that is still there to the next round of tidy.
func (s *session) evictAgain(k *claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k.evicted = false
}
