package redisstore

import (
	"context"
	_ "embed"
	"fmt"
	"strings"
	"sync"

	"github.com/batonlock/baton/driver"
)

// Redisson keeps locks as the Java library Redisson does, so that one lock can be
// shared with its RLock, RFencedLock or RReadWriteLock. The key is the bare name,
// unless [Prefix] is given. This layout has no permits, and serves waiters in no
// order. See docs/redisson.md.
func Redisson() Option {
	return func(s *Store) error {
		s.layout = redissonLayout{}
		if !s.prefixGiven {
			s.keys.prefix = ""
		}
		return nil
	}
}

var (
	//go:embed lua/redisson_read.lua
	redissonReadLua string
	//go:embed lua/redisson.lua
	redissonLua string
	//go:embed lua/redisson_inspect.lua
	redissonInspectLua string

	redissonScripts = sync.OnceValues(func() (*script, string) {
		return newScript(guardLua + redissonReadLua + redissonLua), redissonReadLua + redissonInspectLua
	})
)

var errMixed = fmt.Errorf("%w: this name is used both for an RLock and for a read/write lock, which do not exclude each other in Redisson: give each its own name", driver.ErrUnsafe)

type redissonLayout struct{}

func (redissonLayout) scripts() (*script, string) { return redissonScripts() }

// tagged is the form of a name that Redisson's other keys and channels carry.
func tagged(k keyspace, name string) string {
	key := k.prefix + name
	if strings.Contains(key, "{") {
		return key
	}
	return "{" + key + "}"
}

func (l redissonLayout) admit(k keyspace, c *driver.Claim) error {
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

// appendHelper appends the key by which Redisson knows that a reader is alive.
// Every claim keeps its details there.
func (redissonLayout) appendHelper(b []byte, k keyspace, _ string, c *driver.Claim) []byte {
	return append(b, tagged(k, c.Name)+":baton:"+c.ID+":rwlock_timeout:1"...)
}

func (redissonLayout) appendCounter(b []byte, k keyspace, name string) []byte {
	return append(b, "redisson_lock_token:"+tagged(k, name)...)
}

// await listens for the releases of both of Redisson's families. In a Cluster
// Java publishes on sharded channels or on plain ones, as it is set up.
func (redissonLayout) await(ctx context.Context, s *session, name string, _ bool) bool {
	subscribers := []*subscriber{s.subscriber}
	if s.keys.cluster {
		n, err := s.nodeFor(ctx, s.keys.appendLock(nil, name))
		if err != nil {
			return false
		}
		subscribers = append(subscribers, n.sharded)
	}
	hears := true
	for _, sub := range subscribers {
		for _, family := range []string{"redisson_lock__channel:", "redisson_rwlock:"} {
			hears = sub.want(family+tagged(s.keys, name), false, func(string) { s.listener.CheckName(name) }) && hears
		}
	}
	return hears
}
