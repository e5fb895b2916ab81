package zkstore

import (
	"math/rand/v2"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	tidyEvery = 100 * time.Millisecond
	// idleFor is how long a ZooKeeper session without claims stays open.
	idleFor = time.Minute
	// sweepEvery is the least time between one client's sweeps.
	sweepEvery = 30 * time.Second
	// sweepNames is how many names a sweep visits at least.
	sweepNames = 64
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
		for timeout, c := range s.conns {
			if inUse[c.conn] {
				c.used = now
			}
			if c.ended() || now.Sub(c.used) > idleFor {
				delete(s.conns, timeout)
				go c.finish()
			} else if now.After(s.sweeper.due) {
				s.startSweep(c.conn)
			}
		}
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

// A sweeper paces the removal of expired nodes that nobody asks for again.
type sweeper struct {
	due  time.Time
	made int           // claims with persistent nodes, since the last sweep
	done chan struct{} // of the last sweep
}

// sweepSoon follows the making of a persistent node. The first starts a sweep,
// so that short-lived processes do their share.
func (s *session) sweepSoon(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sweeper.made++; s.sweeper.done == nil && !s.closed {
		s.startSweep(c)
	}
}

// startSweep needs s.mu. A client visits more names than it can have littered.
func (s *session) startSweep(c *conn) {
	last, done := s.sweeper, make(chan struct{})
	s.sweeper = sweeper{due: time.Now().Add(sweepEvery), done: done}
	go func() {
		defer close(done)
		if last.done != nil {
			<-last.done
		}
		c.sweep(sweepNames + 2*last.made)
	}()
}

// sweep visits up to limit names at random. What fails is left to the next one.
func (c *conn) sweep(limit int) {
	now, err := c.sync()
	if err != nil {
		return
	}
	names, _ := c.names("")
	rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	var jobs []func()
	for _, name := range names[:min(limit, len(names))] {
		jobs = append(jobs, func() { c.sweepDir(c.store.dir(name), now) })
	}
	together(jobs)
}

func (c *conn) sweepDir(dir string, now reading) {
	children, stat, err := c.Children(dir)
	if err != nil {
		return
	}
	for _, n := range parseQueue(children) {
		if n.kind.expires() {
			_, _ = c.readLive(dir, n, now)
		}
	}
	// The servers keep a container that has never had a child.
	if stat.Cversion == 0 && duration(now.ms-stat.Ctime) > callWait {
		if data, stat, err := c.Get(dir); err == nil && string(data) == parentMark {
			_ = c.Delete(dir, stat.Version)
		}
	}
}
