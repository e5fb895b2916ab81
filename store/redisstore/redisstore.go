// Package redisstore keeps locks in Redis or Valkey: one server, Sentinel or
// Cluster. See docs/redis.md for the keys, the permissions and the guards.
package redisstore

import (
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
)

// A Store is a Redis deployment and how baton uses it. It holds no connections
// of its own; each baton.Client closes those that it opened.
type Store struct {
	// connect returns the client for one session, and what closes it.
	connect     func() (redis.UniversalClient, func() error)
	keys        keyspace
	prefixGiven bool
	layout      layout

	restartGrace time.Duration
	replicas     int // how many must acknowledge, or anyReplica
	skipChecks   bool
}

// anyReplica asks for one acknowledgement wherever the primary has replicas.
const anyReplica = -1

// An Option configures a [Store].
type Option func(*Store) error

// Prefix sets the text before each lock's name in its key. The default is
// "baton:". With none, locks exclude any SET NX client that uses the same key.
func Prefix(prefix string) Option {
	return func(s *Store) error {
		s.keys.prefix, s.prefixGiven = prefix, true
		return nil
	}
}

// Replicas makes a grant or renewal count only once n replicas have it,
// whatever the primary reports. The default is one wherever it has any. Zero
// waives the check, and a failover can then let two holders in.
func Replicas(n int) Option {
	return func(s *Store) error {
		if s.replicas = n; n < 0 {
			return fmt.Errorf("replicas %d is negative", n)
		}
		return nil
	}
}

// RestartGrace sets how long a restarted server grants nothing, so that holders
// can put their claims back. The default is one default lease. Zero is for
// throwaway servers.
func RestartGrace(d time.Duration) Option {
	return func(s *Store) error {
		if s.restartGrace = d; d < 0 {
			return fmt.Errorf("restart grace %v is negative", d)
		}
		return nil
	}
}

// SkipServerChecks is for a server that denies INFO. A restart, an eviction or,
// without [Replicas], a failover can then let two holders in.
func SkipServerChecks() Option {
	return func(s *Store) error {
		s.skipChecks = true
		return nil
	}
}

// New returns a store on the program's own client, which it never closes: one
// from redis.NewClient, redis.NewFailoverClient or redis.NewClusterClient.
func New(rdb redis.UniversalClient, opts ...Option) (*Store, error) {
	cluster, err := isCluster(rdb)
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	return newStore(cluster, opts, func() (redis.UniversalClient, func() error) {
		return rdb, func() error { return nil }
	})
}

func isCluster(rdb redis.UniversalClient) (bool, error) {
	var reason string
	switch rdb := rdb.(type) {
	case nil:
	case *redis.Client:
		if rdb != nil {
			return false, nil
		}
	case *redis.ClusterClient:
		if rdb == nil {
			break
		}
		if rdb.Options().ClusterSlots == nil {
			return true, nil
		}
		reason = "a ClusterClient that maps its own slots need not agree with other clients on where a lock is (for Sentinel, use NewFailoverClient)"
	case *redis.Ring:
		reason = "each client of a Ring moves keys to another shard on its own, which lets two holders in"
	case *redis.MultiDBClient:
		reason = "a MultiDBClient switches between separate databases, which lets two holders in"
	default:
		reason = fmt.Sprintf("a %T cannot keep a write and its WAIT on one connection: pass the *redis.Client or *redis.ClusterClient under it", rdb)
	}
	if reason == "" {
		return false, errors.New("the client is nil")
	}
	return false, fmt.Errorf("%w: %s", driver.ErrUnsafe, reason)
}

func newStore(cluster bool, opts []Option, connect func() (redis.UniversalClient, func() error)) (*Store, error) {
	s := &Store{
		connect:      connect,
		keys:         keyspace{prefix: "baton:", cluster: cluster},
		layout:       ownLayout{},
		restartGrace: driver.DefaultLease,
		replicas:     anyReplica,
	}
	for _, opt := range opts {
		if err := opt(s); err != nil {
			return nil, fmt.Errorf("redisstore: %w", err)
		}
	}
	if err := s.keys.check(); err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	return s, nil
}
