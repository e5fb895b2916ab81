package zkstore

import (
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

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

	busy   sync.Mutex // held across the requests of one operation; guards the next three
	unsure bool       // the claim may have a node other than the one below
	timed  bool       // it was forgotten because its node no longer needs the session
	fence  int64

	// Written with busy and session.mu held, and read with either.
	conn     *conn
	node     node // its leased node; no name if it has none
	held     bool
	watching []string

	// Guarded by session.mu.
	reservedOn *pooled   // whose pathBudget it uses
	reserved   int       // how much of that
	keep       time.Time // a holder's node is removed after this
	doomed     bool      // it holds no more, and its node is to be removed
	evicted    bool      // a removal is under way
	probed     bool      // its own node is watched
	next       *claim    // a waiter behind, which watches nothing
	heir       node      // the node of next, if no other is in between
	trailing   bool      // it waits behind an earlier claim of the session, with others in between
	handed     bool      // the claim ahead has passed the lock on to it
}

func (k *claim) path() string { return k.line.dir + "/" + k.node.name }

// plain says that the claim is exclusive and has just a leased node.
func (k *claim) plain() bool {
	return k.node.kind == leased && k.node.mode == driver.Exclusive && !k.lasting()
}

// lasting says that the claim needs a persistent node once it holds.
func (k *claim) lasting() bool { return k.spec.Fixed || k.spec.MinHold > 0 }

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
	k.unreserve()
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
	until = times.Earlier(sent.Add(d), k.conn.lasts())
	if k.doomed {
		return time.Time{}, errGone
	}
	if !k.held { // only a caller that has k.busy finds it so
		k.held = true
	}
	k.keep, k.probed = times.Later(k.keep, until), false // a reconnection may have spent the watch
	return until, nil
}
