package redisstore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/detach"
	"github.com/batonlock/baton/internal/groupcommit"
	"github.com/batonlock/baton/internal/resend"
)

const (
	// redirectFor is how long an operation follows a slot that is moving.
	redirectFor = 2 * time.Second
	// transientFor is how long it waits for a transient error to pass.
	transientFor = 6 * time.Second
)

// A router finds the node that serves a key.
type router struct {
	only *node // outside a Cluster

	mapped  atomic.Bool // the Cluster's slots are known, so a look-up does no I/O
	nodesMu sync.RWMutex
	nodes   map[*redis.Client]*node
}

func (s *session) nodeFor(ctx context.Context, lockKey []byte) (*node, error) {
	if s.only != nil {
		return s.only, nil
	}
	cluster, key := s.rdb.(*redis.ClusterClient), string(lockKey)
	var rdb *redis.Client
	var err error
	if s.mapped.Load() {
		rdb, err = cluster.MasterForKey(ctx, key)
	} else {
		rdb, err = detach.Call(ctx, readLimit, func() (*redis.Client, error) { return cluster.MasterForKey(ctx, key) })
	}
	if err != nil {
		return nil, s.diagnose(err)
	}
	return s.nodeOf(rdb), nil
}

func (s *session) nodeOf(rdb *redis.Client) *node {
	s.nodesMu.RLock()
	n := s.nodes[rdb]
	s.nodesMu.RUnlock()
	if n != nil {
		return n
	}

	s.nodesMu.Lock()
	defer s.nodesMu.Unlock()
	if s.mapped.Store(true); s.nodes[rdb] == nil {
		s.nodes[rdb] = newNode(s, rdb)
	}
	return s.nodes[rdb]
}

func (s *session) allNodes() []*node {
	s.nodesMu.RLock()
	defer s.nodesMu.RUnlock()
	return slices.Collect(maps.Values(s.nodes))
}

// stateKey returns the key of the guard's state. In a Cluster each primary has one, in the
// last of its slots that is below the given one. Resharding takes the first ones away.
func (s *session) stateKey(n *node, below int) string {
	if !s.keys.spansSlots() {
		return s.keys.state("")
	}
	cluster := s.rdb.(*redis.ClusterClient)
	for _, tag := range slices.Backward(slotTags()[:below]) {
		if rdb, err := cluster.MasterForKey(s.open, tag); err != nil || rdb == n.rdb {
			return s.keys.state(tag)
		}
	}
	return s.keys.state(slotTags()[0]) // which it refuses, so that the slots are read again
}

// do runs the operations, and sends them again for as long as that can help. Those on one node
// share its next calls.
func (s *session) do(ctx context.Context, ops ...*op) {
	var began time.Time
	for attempt := 1; ; attempt++ {
		s.submit(ctx, ops)
		var again []*op
		var pause time.Duration
		for _, o := range ops {
			if o.gaveUp != nil || o.err == nil {
				continue
			}
			if began.IsZero() {
				began = time.Now()
			}
			if d, ok := s.resendAfter(o.err, attempt, time.Since(began)); ok {
				again, pause = append(again, o), max(pause, d)
				o.resent = true
			}
		}
		if ops = again; len(ops) == 0 || pause > 0 && !resend.Sleep(ctx, pause) {
			return
		}
	}
}

// resendAfter says whether and when to repeat an operation that has been failing for so long.
// A slot that is being moved may have some of a lock's keys on each side, so ASK is waited
// out rather than followed.
func (s *session) resendAfter(err error, attempt int, failing time.Duration) (time.Duration, bool) {
	if errors.Is(err, errOutdated) || errors.Is(err, errNoScript) {
		return 0, attempt < 8 || failing < transientFor && attempt < 100
	}
	if cluster, ok := s.rdb.(*redis.ClusterClient); ok && errors.Is(err, driver.ErrUnavailable) {
		if cluster.ReloadState(s.open); isRedirect(err) {
			return 2*time.Millisecond + failing/8, failing < redirectFor
		}
	}
	_, waits := errors.AsType[transient](err)
	return observeEvery / 4, waits && failing < transientFor
}

// submit returns when each operation has its result, or has been given up.
func (s *session) submit(ctx context.Context, ops []*op) {
	if o := ops[0]; len(ops) == 1 && o.gaveUp == nil {
		n, err := s.nodeFor(ctx, o.lock)
		if err == nil {
			err = n.committer(o).Do(ctx, o)
		}
		o.gaveUp = err
		return
	}
	var sent []*op
	var tickets []groupcommit.Ticket[*op]
	for n, ops := range s.byNode(ctx, ops) {
		sent, tickets = append(sent, ops...), append(tickets, n.committer(ops[0]).Submit(ops)...)
	}
	for i, ticket := range tickets {
		sent[i].gaveUp = ticket.Wait(ctx)
	}
}

func (s *session) byNode(ctx context.Context, ops []*op) map[*node][]*op {
	groups := make(map[*node][]*op, 1)
	for _, o := range ops {
		if o.gaveUp != nil {
			continue
		}
		n, err := s.nodeFor(ctx, o.lock)
		if o.gaveUp = err; err == nil {
			groups[n] = append(groups[n], o)
		}
	}
	return groups
}
