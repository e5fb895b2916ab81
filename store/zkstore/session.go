package zkstore

import (
	"context"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	// callWait bounds a call whose context does not.
	callWait = 5 * time.Second
	// maxConns bounds a client's ZooKeeper sessions, of which each lease wants one.
	maxConns = 8
	// maxTimeout is the longest session timeout that is asked for.
	maxTimeout = time.Hour
	// closeWait is how long Close lets a sweep go on.
	closeWait = 250 * time.Millisecond
)

// A session is one client's conns, and the claims that have leased nodes there.
// A timed node needs no session, and is found by its id.
type session struct {
	store    *Store
	listener driver.Listener

	mu      sync.Mutex // guards the rest, and what lines and claims say it does
	closed  bool
	conns   map[time.Duration]*pooled // by the timeout asked for
	claims  map[string]*claim         // by id
	lines   map[string]*line          // by name
	tidying bool
	sweeper sweeper
}

type pooled struct {
	*conn
	used time.Time
}

// A line is the session's claims on one name.
type line struct {
	dir    string
	size   int
	placed map[int64]*claim // by sequence number
	last   *claim           // the latest to be placed
	listed []node           // the latest listing
	asked  time.Time        // the last Acquire, which keeps the waiters alive

	holders []driver.Entry
	seen    time.Time // when holders were read
}

type claim struct {
	spec driver.Claim
	line *line

	busy   sync.Mutex // held across the requests of one operation; guards the next two
	unsure bool       // the claim may have a node other than the one below
	fence  int64

	// Written with busy and session.mu held, and read with either.
	conn     *conn
	node     node // its leased node; no name if it has none
	held     bool
	watching []string

	// Guarded by session.mu.
	keep     time.Time // a holder's node is removed after this
	doomed   bool      // it holds no more, and its node is to be removed
	evicted  bool      // a removal is under way
	probed   bool      // its own node is watched
	next     *claim    // a waiter behind, which watches nothing
	heir     node      // the node of next, if no other is in between
	trailing bool      // it waits behind an earlier claim of the session, with others in between
	handed   bool      // the claim ahead has passed the lock on to it
}

func (k *claim) path() string { return k.line.dir + "/" + k.node.name }

// plain says that the claim is exclusive and has just a leased node.
func (k *claim) plain() bool {
	return k.node.kind == leased && k.node.mode == driver.Exclusive && !k.lasting()
}

// lasting says that the claim needs a persistent node once it holds.
func (k *claim) lasting() bool { return k.spec.Fixed || k.spec.MinHold > 0 }

func newSession(store *Store, l driver.Listener) *session {
	return &session{
		store: store, listener: l,
		sweeper: sweeper{due: time.Now().Add(sweepEvery)},
		conns:   map[time.Duration]*pooled{}, claims: map[string]*claim{}, lines: map[string]*line{},
	}
}

// call runs op on its own goroutine, since the ZooKeeper client takes no context.
// An op that is given up on runs to its end, and keeps track of what it did.
func call[T any](ctx context.Context, s *session, op func() (T, error)) (T, error) {
	var (
		result, none T
		err          error
	)
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = op()
	}()
	timer := time.NewTimer(callWait)
	defer timer.Stop()
	select {
	case <-done:
		return result, s.store.classify(err)
	case <-ctx.Done():
		return none, ctx.Err()
	case <-timer.C:
		return none, driver.Unavailable(errSilent)
	}
}

// connFor returns a ready conn whose timeout suits lease. Any will do for a
// lease of zero. A conn with another timeout is as safe, since deadlines come
// from the negotiated one.
func (s *session) connFor(lease time.Duration) (*conn, error) {
	c, err := s.pick(lease)
	if err != nil {
		return nil, err
	}
	return c, c.await()
}

func (s *session) pick(lease time.Duration) (*conn, error) {
	want := driver.DefaultLease
	if lease > 0 {
		want = (min(lease, maxTimeout) + time.Second - 1).Truncate(time.Second)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errEnded
	}
	var nearest time.Duration
	for timeout, c := range s.conns {
		if c.ended() {
			delete(s.conns, timeout)
		} else if nearest == 0 || (timeout-want).Abs() < (nearest-want).Abs() {
			nearest = timeout
		}
	}
	if nearest == 0 || nearest != want && lease > 0 && len(s.conns) < maxConns {
		c, err := connect(s.store, want, s.listener.Check, s.listener.CheckAll)
		if err != nil {
			return nil, err
		}
		nearest, s.conns[want] = want, &pooled{conn: c}
		if !s.tidying {
			s.tidying = true
			go s.tidy()
		}
	}
	s.conns[nearest].used = time.Now()
	return s.conns[nearest].conn, nil
}

// synced returns the conn of k, or any if k is nil or has none, after a sync.
func (s *session) synced(k *claim) (c *conn, now reading, err error) {
	if k != nil && k.conn != nil && !k.conn.ended() {
		c = k.conn
	} else if c, err = s.pick(0); err != nil {
		return nil, now, err
	}
	now, err = c.sync()
	return c, now, err
}

// enrol returns the claim's state, which is new unless it was asked for before.
func (s *session) enrol(spec driver.Claim) *claim {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := s.claims[spec.ID]
	if k == nil {
		l := s.lines[spec.Name]
		if l == nil {
			l = &line{dir: s.store.dir(spec.Name), placed: map[int64]*claim{}}
			s.lines[spec.Name] = l
		}
		l.size++
		k = &claim{spec: spec, line: l}
		s.claims[spec.ID] = k
	}
	k.line.asked = time.Now()
	return k
}

// known returns nil unless the session has the claim. It needs s.mu.
func (s *session) known(spec driver.Claim) *claim {
	if k := s.claims[spec.ID]; k != nil && k.spec.Name == spec.Name {
		return k
	}
	return nil
}

// seize returns the claim's state, if there is any, and keeps other operations
// off it until done is called.
func (s *session) seize(spec driver.Claim) (k *claim, done func()) {
	s.mu.Lock()
	k = s.known(spec)
	s.mu.Unlock()
	if k == nil {
		return nil, func() {}
	}
	k.busy.Lock()
	return k, k.busy.Unlock
}

// place records the claim's leased node, or with a zero node that it has none.
// If that is a change, it wakes the waiter behind.
func (s *session) place(k *claim, n node) {
	if n == k.node {
		return
	}
	s.mu.Lock()
	if k.line.placed[k.node.seq] == k {
		delete(k.line.placed, k.node.seq)
	}
	if n.name != "" {
		k.line.placed[n.seq] = k
	}
	next := k.next
	k.node, k.next, k.probed, k.handed = n, nil, false, false
	s.mu.Unlock()
	if next != nil {
		s.listener.Check(next.spec.ID)
	}
}

// forget follows the end of the claim's leased node.
func (s *session) forget(k *claim) {
	if k == nil {
		return
	}
	s.place(k, node{})
	k.unwatch()
	k.unsure = false
	s.mu.Lock()
	defer s.mu.Unlock()
	k.doomed = true
	if s.claims[k.spec.ID] == k {
		delete(s.claims, k.spec.ID)
		if k.line.size--; k.line.size == 0 {
			delete(s.lines, k.spec.Name)
		}
	}
}

func (k *claim) unwatch() {
	for _, path := range k.watching {
		k.conn.unwatch(path, k.spec.ID)
	}
	k.watching = nil
}

// extend makes k a holder for d from sent, as far as its session is known to last.
func (s *session) extend(k *claim, sent time.Time, d time.Duration) (until time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	until = earlier(sent.Add(d), k.conn.lasts())
	if k.doomed {
		return time.Time{}, errGone
	}
	if !k.held { // only a caller that has k.busy finds it so
		k.held = true
	}
	k.keep, k.probed = later(k.keep, until), false // a reconnection may have spent the watch
	return until, nil
}

// Probe watches the nodes of holds, which spares short holds that request.
func (s *session) Probe(context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var watches []func()
	for id, k := range s.claims {
		if !k.held || k.probed || k.doomed {
			continue
		}
		k.probed = true
		c, path := k.conn, k.path()
		watches = append(watches, func() {
			if stat, err := c.watch(path, id); raced(err) || err == nil && stat != nil && stat.Version != 0 {
				s.listener.Check(id)
			}
		})
	}
	if len(watches) > 0 {
		go together(watches)
	}
}

// together runs a few of the jobs at a time, and waits for all.
func together(jobs []func()) {
	var running sync.WaitGroup
	slots := make(chan struct{}, 16)
	for _, job := range jobs {
		slots <- struct{}{}
		running.Go(func() {
			job()
			<-slots
		})
	}
	running.Wait()
}

// Close ends the ZooKeeper sessions that have no holds, and lets the others expire.
func (s *session) Close() error {
	s.mu.Lock()
	s.closed = true
	conns, sweep, holding := s.conns, s.sweeper.done, map[*conn]bool{}
	s.conns = nil
	for _, k := range s.claims {
		if k.held && !k.doomed {
			holding[k.conn] = true
		}
		k.doomed = k.doomed || !k.held // no grant can follow
	}
	s.mu.Unlock()

	if sweep != nil {
		select {
		case <-sweep:
		case <-time.After(closeWait):
		}
	}
	var ends []func()
	for _, c := range conns {
		if holding[c.conn] {
			c.drop()
		} else {
			ends = append(ends, c.finish)
		}
	}
	together(ends)
	return nil
}
