package zkstore

import (
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	// pathBudget bounds the bytes in the paths of one ZooKeeper session's ephemeral
	// nodes. The transaction that ends a session lists them all, and a server that
	// logs one above jute.maxbuffer, 1 MB by default, cannot restart (ZOOKEEPER-4306).
	pathBudget = 256 << 10
	// maxConns bounds a client's ZooKeeper sessions. A stock server takes 60 from one host.
	maxConns = 40
	// maxLeases bounds the distinct timeouts among them.
	maxLeases = 8
	// maxTimeout is the longest session timeout that is asked for.
	maxTimeout = time.Hour
)

var errTooManyClaims = refusal{fmt.Errorf(
	"%w: this client's leased holds and waiters fill its limit of %d ZooKeeper sessions with %d KiB of node paths each; use fewer, shorter names, or TTL holds",
	driver.ErrUnsupported, maxConns, pathBudget>>10)}

// A pooled is a conn and what its session, under session.mu, records of it.
type pooled struct {
	*conn
	asked     time.Duration // the timeout that was asked for
	used      time.Time
	allocated int // bytes of pathBudget
}

// pathBytes is what the claim's ephemeral node adds to the transaction that ends its session.
func (k *claim) pathBytes(s *Store) int {
	const lengthPrefix, sequenceDigits = 4, 10
	return lengthPrefix + len(k.list.dir) + len("/") + len(s.stem(leasedNode(k.spec))) + sequenceDigits
}

// allocate returns a conn that suits lease, and sets room aside there for the claim's node.
func (s *session) allocate(k *claim, lease time.Duration) (*conn, error) {
	size := k.pathBytes(s.store)
	s.mu.Lock()
	defer s.mu.Unlock()
	k.deallocate()
	c, err := s.pick(lease, size)
	if err != nil {
		return nil, err
	}
	k.allocatedOn, k.allocated = c, size
	c.allocated += size
	return c.conn, nil
}

// deallocate needs session.mu. The claim has no node on a conn that is still in use.
func (k *claim) deallocate() {
	if k.allocatedOn != nil {
		k.allocatedOn.allocated -= k.allocated
		k.allocatedOn = nil
	}
}

// connFor returns a conn whose timeout suits lease, for requests that add no
// ephemeral node. Any will do for a lease of zero.
func (s *session) connFor(lease time.Duration) (*conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, err := s.pick(lease, 0)
	if err != nil {
		return nil, err
	}
	return c.conn, nil
}

// pick finds or opens a conn with room for size bytes. It needs s.mu. A conn with
// another timeout than lease is as safe, since deadlines come from the negotiated one.
func (s *session) pick(lease time.Duration, size int) (*pooled, error) {
	if s.closed {
		return nil, errEnded
	}
	want := driver.DefaultLease
	if lease > 0 {
		want = (min(lease, maxTimeout) + time.Second - 1).Truncate(time.Second)
	}
	s.conns = slices.DeleteFunc(s.conns, func(c *pooled) bool { return c.ended() })
	var nearest *pooled
	others := make([]time.Duration, 0, maxLeases)
	for _, c := range s.conns {
		if c.asked != want && !slices.Contains(others, c.asked) {
			others = append(others, c.asked)
		}
		if c.allocated+size <= pathBudget && (nearest == nil || (c.asked-want).Abs() < (nearest.asked-want).Abs()) {
			nearest = c
		}
	}
	wantsOwn := nearest == nil || nearest.asked != want && lease > 0 && len(others) < maxLeases
	if wantsOwn && len(s.conns) < maxConns {
		c, err := connect(s.store, want, s.listener, &s.heard, &s.writes)
		if err != nil {
			return nil, err
		}
		nearest = &pooled{conn: c, asked: want}
		s.conns = append(s.conns, nearest)
		if !s.tidying {
			s.tidying = true
			go s.tidy()
		}
	}
	if nearest == nil {
		return nil, errTooManyClaims
	}
	nearest.used = time.Now()
	return nearest, nil
}
