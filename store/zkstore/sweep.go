package zkstore

import (
	"math/rand/v2"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// listedPerVisit is how many names a sweep lists, on average, for each that it may visit.
const listedPerVisit = 64

// A sweeper paces the removal of one kind of expired node that nobody asks for again.
// session.mu guards it.
type sweeper struct {
	sweep    func(c *conn, limit int)
	interval time.Duration // the least time between sweeps
	least    int           // how many nodes a sweep visits, beyond those that made adds

	due  time.Time     // zero while it is not in use
	made int           // nodes, since the last sweep
	done chan struct{} // closed when the last sweep has ended
}

func newClaimSweeper() sweeper {
	const interval = 30 * time.Second
	return sweeper{sweep: (*conn).sweep, interval: interval, least: 64, due: time.Now().Add(interval)}
}

// newValueSweeper returns one that rests until the session writes a value.
func newValueSweeper() sweeper {
	return sweeper{sweep: (*conn).sweepValues, interval: 5 * time.Second, least: 16}
}

// countNode is called for each new persistent node. The first starts a sweep,
// so that short-lived processes do their share.
func (s *session) countNode(c *conn, w *sweeper) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.made++; w.done == nil && !s.closed {
		w.start(c)
	}
}

func (w *sweeper) startIfDue(c *conn, now time.Time) {
	if !w.due.IsZero() && now.After(w.due) {
		w.start(c)
	}
}

// start visits twice as many nodes as the client has made, so expired ones cannot pile up.
func (w *sweeper) start(c *conn) {
	earlier, done, limit := w.done, make(chan struct{}), w.least+2*w.made
	w.due, w.made, w.done = time.Now().Add(w.interval), 0, done
	go func() {
		defer close(done)
		if earlier != nil {
			<-earlier
		}
		w.sweep(c, limit)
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
	runParallel(jobs)
}

func (c *conn) sweepDir(dir string, now clockReading) {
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

// sweepValues reads up to limit values at random. What fails is left to the next sweep.
func (c *conn) sweepValues(limit int) {
	now, err := c.sync()
	if err != nil {
		return
	}
	shuffled := func(path string) []string {
		children, _, _ := c.Children(path)
		rand.Shuffle(len(children), func(i, j int) { children[i], children[j] = children[j], children[i] })
		for i := range children {
			children[i] = path + "/" + children[i]
		}
		return children
	}
	for _, parent := range shuffled(c.store.root + "/" + valuesNode) {
		paths := shuffled(parent)
		left := len(paths)
		for _, path := range paths[:min(limit, len(paths))] {
			if v, stat, err := c.readValue(path, now); err == nil && stat != nil && v.Version == (driver.Version{}) && c.Delete(path, stat.Version) == nil {
				left--
			}
		}
		if left == 0 {
			_ = c.Delete(parent, anyVersion) // it fails if a value has come meanwhile
		}
		if limit -= len(paths); limit <= 0 {
			return
		}
	}
}
