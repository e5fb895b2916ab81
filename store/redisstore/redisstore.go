// Package redisstore keeps locks in Redis or Valkey: one server, Sentinel or
// Cluster. See docs/redis.md for the keys, the permissions and the guards.
package redisstore

import (
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/store/redisstore/internal/guard"
)

// A Store is a Redis deployment and how baton uses it. It holds no connections
// of its own; each baton.Client closes those that it opened.
type Store struct {
	// connect returns the client for one session, and what closes it.
	connect     func() (redis.UniversalClient, func() error)
	keys        keyspace
	prefixGiven bool
	redisson    bool
	script      func() *script // of the layout
	checked     bool           // the guard is on
	settings    guard.Settings
}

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

// Replicas makes a change count only once n replicas have it, whatever the primary
// reports. The default is one wherever it has any, and under Sentinel all that are
// in step. Zero waives the check, and a failover can then let two holders in.
func Replicas(n int) Option {
	return func(s *Store) error {
		if s.settings.Replicas = &n; n < 0 {
			return fmt.Errorf("replicas %d is negative", n)
		}
		return nil
	}
}

// RestartGrace sets how long a server that has lost its data grants nothing, so that
// holders can put their claims back. By default each claim waits for its own lease,
// TTL or minimum hold, from 15 seconds to 2 minutes. Zero is for throwaway servers.
func RestartGrace(d time.Duration) Option {
	return func(s *Store) error {
		if s.settings.RestartGrace = &d; d < 0 {
			return fmt.Errorf("restart grace %v is negative", d)
		}
		return nil
	}
}

// SkipServerChecks is for a server that denies INFO. A restart, an eviction or,
// without [Replicas], a failover can then let two holders in.
func SkipServerChecks() Option {
	return func(s *Store) error {
		s.checked = false
		return nil
	}
}

// New returns a store on the program's own client, which it never closes: one
// from redis.NewClient, redis.NewFailoverClient or redis.NewClusterClient. Requests
// for locks go over connections of baton's own, made with that client's dialer and
// credentials, so they neither wait for its pool nor pass through its hooks.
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
		reason = fmt.Sprintf("a %T does not say how to make one connection to its server: pass the *redis.Client or *redis.ClusterClient under it", rdb)
	}
	if reason == "" {
		return false, errors.New("the client is nil")
	}
	return false, fmt.Errorf("%w: %s", driver.ErrUnsafe, reason)
}

func newStore(cluster bool, opts []Option, connect func() (redis.UniversalClient, func() error)) (*Store, error) {
	s := &Store{connect: connect, keys: keyspace{prefix: "baton:", cluster: cluster}, script: mainScript, checked: true}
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
