package redisstore

import (
	"fmt"
	"strings"

	"github.com/batonlock/baton/driver"
)

// Redisson keeps locks as the Java library Redisson does, so that one lock can be
// shared with its RLock, RFencedLock or RReadWriteLock. The key is the bare name,
// unless [Prefix] is given. This layout has no permits, and serves waiters in no
// order. See docs/redisson.md.
func Redisson() Option {
	return func(s *Store) error {
		s.redisson, s.script = true, redissonScript
		if !s.prefixGiven {
			s.keys.prefix = ""
		}
		return nil
	}
}

var errMixed = fmt.Errorf("%w: this name is used both for an RLock and for a read/write lock, which do not exclude each other in Redisson: give each its own name", driver.ErrUnsafe)

// tagged is the form of a name that Redisson's other keys and channels carry.
func tagged(k keyspace, name string) string {
	key := k.prefix + name
	if strings.Contains(key, "{") {
		return key
	}
	return "{" + key + "}"
}

// admitToRedisson refuses a claim that the layout cannot keep.
func admitToRedisson(k keyspace, c *driver.Claim) error {
	if c.Mode == driver.Permit {
		return fmt.Errorf("%w: Redisson's layout has no permits", driver.ErrUnsupported)
	}
	if k.cluster {
		if _, ok := hashTag(k.appendLock(nil, c.Name)); !ok && strings.ContainsAny(k.prefix+c.Name, "{}") {
			return fmt.Errorf("%w: in a Cluster, Redisson's layout allows braces only in a name that has a hash tag", driver.ErrUnsupported)
		}
	}
	return nil
}

// sideKey is the key by which Redisson knows that a reader is alive. Every claim keeps its
// details there.
func sideKey(k keyspace, c *driver.Claim) string {
	return tagged(k, c.Name) + ":baton:" + c.ID + ":rwlock_timeout:1"
}

func counterKey(k keyspace, name string) string { return "redisson_lock_token:" + tagged(k, name) }

// awaitRedisson listens for the releases of both of Redisson's families. In a Cluster, where
// n is the name's node, Java publishes on sharded channels or on plain ones, as it is set up.
func (s *session) awaitRedisson(name string, n *node) bool {
	hears, check := n != nil || !s.keys.cluster, func(string) { s.listener.CheckName(name) }
	for _, family := range []string{"redisson_lock__channel:", "redisson_rwlock:"} {
		channel := family + tagged(s.keys, name)
		hears = s.subscriber.want(channel, idleTimeout, check) && hears
		hears = (n == nil || n.sharded.want(channel, idleTimeout, check)) && hears
	}
	return hears
}
