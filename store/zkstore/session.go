package zkstore

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/release"
)

// closeWait is how long Close lets a sweep and evictions go on.
const closeWait = 250 * time.Millisecond

// A session is one client's conns, and the claims that have leased nodes there.
// A timed node needs no session, and is found by its id.
type session struct {
	store     *Store
	listener  driver.Listener
	limits    limits
	heard     lastHeard
	writes    awaitedWrites
	evictions *release.Retrier

	mu      sync.Mutex // guards the rest, and the fields of wait lists and claims that say so
	closed  bool
	conns   []*pooled
	claims  map[string]*claim    // by id
	lists   map[string]*waitList // by name
	tidying bool
	pruner  pruner

	claimSweeper, valueSweeper sweeper
}

func newSession(store *Store, l driver.Listener) *session {
	s := &session{
		store: store, listener: l, limits: newLimits(), heard: lastHeard{epoch: time.Now()},
		pruner:       pruner{left: map[string]time.Time{}},
		claimSweeper: newClaimSweeper(), valueSweeper: newValueSweeper(),
		claims: map[string]*claim{}, lists: map[string]*waitList{},
	}
	s.evictions = release.New(s.evict)
	return s
}

// synced returns the conn of k, or any if k is nil or has none, after a sync.
func (s *session) synced(k *claim) (c *conn, now clockReading, err error) {
	if k != nil && k.conn != nil && !k.conn.ended() {
		c = k.conn
	} else if c, err = s.connFor(0); err != nil {
		return nil, now, err
	}
	now, err = c.sync()
	return c, now, err
}

// Close ends the ZooKeeper sessions that have no holds, and lets the others expire.
func (s *session) Close() error {
	s.mu.Lock()
	s.closed = true
	conns, sweeps, holding := s.conns, []chan struct{}{s.claimSweeper.done, s.valueSweeper.done}, map[*conn]bool{}
	s.conns = nil
	for _, k := range s.claims {
		if (k.held || time.Now().Before(k.reservedUntil)) && !k.ending {
			holding[k.conn] = true
		}
		k.ending = k.ending || !k.held // no grant can follow
	}
	if i := slices.IndexFunc(conns, (*pooled).isUp); i >= 0 {
		s.prune(conns[i].conn, time.Now())
	}
	pruning := s.pruner.busy
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	s.evictions.Close(ctx)
	for _, sweep := range sweeps {
		if sweep != nil {
			select {
			case <-sweep:
			case <-ctx.Done():
			}
		}
	}
	if pruning != nil {
		select {
		case <-pruning:
		case <-time.After(s.store.pruneWait):
		}
	}
	var ends []func()
	for _, c := range conns {
		if holding[c.conn] {
			c.abandon()
		} else {
			ends = append(ends, c.closeSession)
		}
	}
	runParallel(ends)
	return nil
}
