package zkstore

import (
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton/driver"
)

// followNeighbour spares a waiter the listing, if its number follows that of a
// claim of this session.
func (s *session) followNeighbour(k *claim, queue bool) (holders []driver.Entry, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := k.line
	return l.holders, queue && !s.store.exhausted(k.node) && time.Since(l.seen) < driver.Heartbeat && k.follow(l.placed[k.node.seq-1])
}

// follow puts k behind its predecessor, if that can tell k when it leaves. It
// needs session.mu.
func (k *claim) follow(before *claim) bool {
	if before == nil || before.doomed || before.conn != k.conn || !before.plain() || !k.plain() {
		return false
	}
	before.next, before.heir = k, k.node
	return true
}

// nextExpiry says how soon one of the nodes expires. If some have, it removes
// them and returns errRaced.
func (c *conn) nextExpiry(dir string, nodes []node) (left time.Duration, found bool, err error) {
	var now reading
	for _, n := range nodes {
		if !n.kind.expires() {
			continue
		}
		it, err := c.read(dir, n)
		if err != nil {
			return 0, false, err
		}
		d := duration(it.Until - c.guessTime())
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
	before := k.line.placed[nodes[0].seq]
	follows := before != nil && before.node == nodes[0] && k.follow(before)
	s.mu.Unlock()
	if follows {
		return nil
	}
	for _, n := range nodes {
		path := k.line.dir + "/" + n.name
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
	holders, recent := k.line.holders, time.Since(k.line.seen) < driver.Heartbeat/2
	s.mu.Unlock()
	if queue && recent {
		return holders, nil
	}
	var items []*item
	for _, n := range nodes {
		if n.seq != nodes[0].seq {
			break
		}
		it, err := k.conn.read(k.line.dir, n)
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
	k.line.holders, k.line.seen = holders, time.Now()
	return holders, nil
}
