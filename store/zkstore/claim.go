package zkstore

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// A waitList is the session's claims on one name.
type waitList struct {
	dir    string
	size   int
	placed []*claim  // those that have a node, by sequence number
	listed []node    // the latest listing
	asked  time.Time // when an Acquire last began or ended, which keeps the waiters alive
	asking int       // calls of Acquire in progress

	holders []driver.Entry
	seen    time.Time // when holders were read
}

type claim struct {
	spec driver.Claim
	list *waitList

	busy      sync.Mutex // held across the requests of one operation; guards this group
	unsure    bool       // the claim may have a node other than the one below
	timed     bool       // it was forgotten because its node no longer needs the session
	fence     int64
	backoffs  int       // how often it has left a full server
	awayUntil time.Time // when it may come back

	// Written with busy and session.mu held, and read with either.
	conn      *conn
	node      node  // its leased node; no name if it has none
	nodeFence int64 // the fence that goes with that node
	held      bool
	watching  []string

	// Guarded by session.mu.
	allocatedOn    *pooled   // whose pathBudget it uses
	allocated      int       // how much of that
	expiry         time.Time // a holder's node is removed after this
	reservedUntil  time.Time // until then, the client may have passed it the lock
	ending         bool      // it can hold no more, and its node is to be removed
	calls          int       // of Acquire and Release, in progress
	begun          bool      // some Acquire has got as far as running
	ownNodeWatched bool      // its own node is watched
	predecessorSeq int64     // an upper bound on the sequence number of the node just ahead
	following      bool      // it watches nothing, and is woken when the session's claims ahead have left
	unlisted       bool      // it began to follow without a listing, so other nodes may be in between
	handedOver     bool      // the claim ahead has passed the lock on to it
}

func (k *claim) path() string { return k.list.dir + "/" + k.node.name }

// isPlainExclusive says that the claim is exclusive and has just a leased node.
func (k *claim) isPlainExclusive() bool {
	return k.node.kind == leased && k.node.mode == driver.Exclusive && !k.needsPersistentNode()
}

// needsPersistentNode says that the claim needs a persistent node once it holds.
func (k *claim) needsPersistentNode() bool { return k.spec.Fixed || k.spec.MinHold > 0 }

// beginAcquire begins an Acquire. It returns the claim's state, which is new unless it was
// asked for before, and the semaphore for the call.
func (s *session) beginAcquire(spec driver.Claim) (*claim, semaphore) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := s.claims[spec.ID]
	if k == nil {
		l := s.lists[spec.Name]
		if l == nil {
			l = &waitList{dir: s.store.dir(spec.Name)}
			s.lists[spec.Name] = l
		}
		l.size++
		k = &claim{spec: spec, list: l}
		s.claims[spec.ID] = k
	}
	k.calls++
	k.list.asking++
	k.list.asked = time.Now()
	if k.node.name == "" {
		return k, s.limits.arrivals
	}
	return k, s.limits.claims
}

// acquireEnded drops a claim for which nothing was ever sent, since no Release need follow.
func (s *session) acquireEnded(k *claim, begun bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k.calls--
	k.list.asking--
	k.list.asked = time.Now()
	if k.begun = k.begun || begun; !k.begun && k.calls == 0 {
		s.remove(k)
	}
}

// known returns nil unless the session has the claim. It needs s.mu.
func (s *session) known(spec driver.Claim) *claim {
	if k := s.claims[spec.ID]; k != nil && k.spec.Name == spec.Name {
		return k
	}
	return nil
}

// lockClaim returns the claim's state, if there is any, and keeps other operations
// off it until done is called.
func (s *session) lockClaim(spec driver.Claim) (k *claim, done func()) {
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
// If that is a change, it wakes the claim that follows, unless that is still blocked.
func (s *session) place(k *claim, n node) {
	if n == k.node {
		return
	}
	s.mu.Lock()
	l := k.list
	before, next := k.neighbours()
	wake := next != nil && next.following && (before == nil || k.held)
	if k.node.name != "" {
		l.unplace(k)
	}
	k.node, k.nodeFence, k.predecessorSeq = n, k.fence, n.seq-1
	k.following, k.unlisted, k.ownNodeWatched, k.handedOver = false, false, false, false
	if n.name != "" {
		l.placed = slices.Insert(l.placed, l.search(n.seq+1), k)
	}
	s.mu.Unlock()
	if wake {
		s.listener.Check(next.spec.ID)
	}
}

// search returns the index of the first placed claim whose number is seq or more.
// It needs session.mu, as do the next three.
func (l *waitList) search(seq int64) int {
	i, _ := slices.BinarySearchFunc(l.placed, seq, func(k *claim, seq int64) int { return cmp.Compare(k.node.seq, seq) })
	return i
}

// index finds a placed claim. Numbers can repeat once the name's node has been made anew.
func (l *waitList) index(k *claim) int {
	i := l.search(k.node.seq)
	return i + slices.Index(l.placed[i:], k)
}

func (l *waitList) unplace(k *claim) {
	if i := l.index(k); i == 0 { // the usual case, in constant time
		l.placed[0], l.placed = nil, l.placed[1:]
	} else {
		l.placed = slices.Delete(l.placed, i, i+1)
	}
}

// neighbours returns the session's nearest claims ahead of k and behind it, or nil.
func (k *claim) neighbours() (before, next *claim) {
	if k.node.name == "" {
		return nil, nil
	}
	placed, i := k.list.placed, k.list.index(k)
	if i > 0 {
		before = placed[i-1]
	}
	if i+1 < len(placed) {
		next = placed[i+1]
	}
	return before, next
}

// forget is called once the claim has no leased node.
func (s *session) forget(k *claim) {
	if k == nil {
		return
	}
	s.place(k, node{})
	k.unwatch()
	k.unsure = false
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remove(k)
	if k.conn != nil && k.list.size == 0 {
		s.pruner.left[k.spec.Name] = time.Now()
	}
}

// remove takes a claim that has no node out of the session. It needs s.mu.
func (s *session) remove(k *claim) {
	k.ending = true
	k.deallocate()
	if s.claims[k.spec.ID] == k {
		delete(s.claims, k.spec.ID)
		if k.list.size--; k.list.size == 0 {
			delete(s.lists, k.spec.Name)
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
	until = times.Earlier(sent.Add(d), k.conn.validUntil())
	if k.ending {
		return time.Time{}, errGone
	}
	if !k.held { // only the first grant writes it, and has k.busy; a renewal does not
		k.held = true
	}
	k.expiry = times.Later(k.expiry, until)
	return until, nil
}
