package zkstore

import (
	"errors"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// followNeighbour spares a waiter the listing, if it is behind a claim of this
// session. It has nothing to learn until that one has left.
func (s *session) followNeighbour(k *claim, queue bool) (holders []driver.Entry, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before, _ := k.neighbours()
	if !queue || s.store.exhausted(k.node) || time.Since(k.list.seen) >= 2*driver.Heartbeat || !k.follow(before) {
		return nil, false
	}
	k.unlisted = before.node.seq < k.predecessorSeq
	return k.list.holders, true
}

// follow has k wait for before, the session's nearest claim ahead of it, in place
// of a watch. It reports whether k can, and needs session.mu.
func (k *claim) follow(before *claim) bool {
	k.following = before != nil && !before.ending && before.node.seq < k.node.seq && k.isPlainExclusive()
	return k.following
}

// behindOwnHolder spares the poll of a waiter the listing, if it follows a holder of
// this session whose node is still there. It is woken when that leaves.
func (s *session) behindOwnHolder(k *claim) (holders []driver.Entry, ok bool) {
	s.mu.Lock()
	before, _ := k.neighbours()
	if !k.following || before == nil || !before.held || !before.isPlainExclusive() {
		s.mu.Unlock()
		return nil, false
	}
	n := before.node
	s.mu.Unlock()

	it, err := k.conn.read(k.list.dir, n)
	if err == nil {
		holders = describe(k.spec.Name, []*nodeData{it}, k.conn.guessTime()).Holders
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		k.list.holders, k.list.seen = holders, time.Now()
	}
	releasing := before.ending && before.calls > 0
	return k.list.holders, err == nil || errors.Is(err, zk.ErrNoNode) && (releasing || k.handedOver)
}

// reuseListing finds what a waiter that has not listed the queue must watch, in the listing by which
// the claim that it followed was granted. An old listing can name a blocker, since a
// watch fails if that has gone, but it can never grant.
func (s *session) reuseListing(k *claim) (status driver.Status, ok bool) {
	s.mu.Lock()
	unlisted, nodes, holders := k.unlisted, k.list.listed, k.list.holders
	fresh := time.Since(k.list.seen) < driver.Heartbeat/2
	k.unlisted = false
	s.mu.Unlock()
	if !unlisted || !fresh || !slices.Contains(nodes, k.node) || slices.ContainsFunc(nodes, func(n node) bool { return n.kind.expires() }) {
		return status, false
	}
	inTheWay := blockers(nodes, k.node)
	return waiting(k, holders, driver.Heartbeat), len(inTheWay) > 0 && s.await(k, inTheWay) == nil
}

// nextExpiry says how soon one of the nodes expires. If some have, it removes
// them and returns errRaced.
func (c *conn) nextExpiry(dir string, nodes []node) (left time.Duration, found bool, err error) {
	var now clockReading
	for _, n := range nodes {
		if !n.kind.expires() {
			continue
		}
		it, err := c.read(dir, n)
		if err != nil {
			return 0, false, err
		}
		d := times.OfMillis(it.Until - c.guessTime())
		if d <= 0 && now.ms == 0 {
			if now, err = c.sync(); err != nil {
				return 0, false, err
			}
		}
		if it.Until <= now.ms {
			if err := unlessGone(c.Delete(it.path, it.version)); err != nil {
				return 0, false, err
			}
			d = -1
		} else {
			d = max(d, 0) + time.Millisecond
		}
		if !found || d < left {
			left, found = d, true
		}
	}
	if left < 0 {
		return 0, false, errRaced
	}
	return left, found, nil
}

// await has the claim checked when one of the nodes changes.
func (s *session) await(k *claim, nodes []node) error {
	k.unwatch()
	s.mu.Lock()
	before, _ := k.neighbours()
	if before != nil && before.node != nodes[0] {
		before = nil
	}
	follows := k.follow(before)
	if follows {
		k.predecessorSeq = before.node.seq
	}
	s.mu.Unlock()
	if follows {
		return nil
	}
	for _, n := range nodes {
		path := k.list.dir + "/" + n.name
		k.watching = append(k.watching, path)
		if _, err := k.conn.watch(path, k.spec.ID); err != nil {
			return err
		}
	}
	return nil
}

// holders describes the first claim in the queue. Waiters share a recent answer.
func (s *session) holders(k *claim, nodes []node, queue bool) ([]driver.Entry, error) {
	s.mu.Lock()
	holders, recent := k.list.holders, time.Since(k.list.seen) < driver.Heartbeat/2
	s.mu.Unlock()
	if queue && recent {
		return holders, nil
	}
	var items []*nodeData
	for _, n := range nodes {
		if n.seq != nodes[0].seq {
			break
		}
		it, err := k.conn.read(k.list.dir, n)
		if errors.Is(err, zk.ErrNoNode) && queue {
			return holders, nil // a busy lock is not worth listing again for this
		} else if err != nil {
			return nil, err
		}
		items = append(items, it)
	}
	holders = describe(k.spec.Name, items, k.conn.guessTime()).Holders
	s.mu.Lock()
	defer s.mu.Unlock()
	k.list.holders, k.list.seen = holders, time.Now()
	return holders, nil
}
