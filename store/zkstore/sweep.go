package zkstore

import (
	"math/rand/v2"
	"time"

	"github.com/batonlock/baton/internal/times"
)

const (
	// sweepEvery is the least time between one client's sweeps.
	sweepEvery = 30 * time.Second
	// sweepNames is how many names a sweep visits at least.
	sweepNames = 64
	// listedPerVisit is how many names a sweep lists, on average, for each that it may visit.
	listedPerVisit = 64
)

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
	// ZooKeeper lists all of a root or nothing. A large one gets fewer, longer sweeps.
	if worthwhile := int(c.rootSize.Load()) / listedPerVisit; worthwhile > limit {
		if rand.N(worthwhile) >= limit {
			return
		}
		limit = worthwhile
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
	expired := 0
	for _, n := range parseQueue(children) {
		if !n.kind.expires() {
			continue
		}
		if it, err := c.readLive(dir, n, now); it == nil && err == nil {
			expired++
		}
	}
	if expired > 0 && expired == len(children) {
		c.removeDir(dir)
	}
	// The servers keep a container that has never had a child.
	if stat.Cversion == 0 && times.OfMillis(now.ms-stat.Ctime) > callWait {
		if data, stat, err := c.Get(dir); err == nil && string(data) == parentMark {
			_ = c.Delete(dir, stat.Version)
		}
	}
}
