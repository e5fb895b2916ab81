package redisstore_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/drivertest"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store/redisstore"
)

// conformAsRedisson gives each store a prefix with a hash tag, under which every
// name is allowed in a Cluster.
func conformAsRedisson(t *testing.T, admin redis.UniversalClient) {
	var stores atomic.Int64
	var prefixes sync.Map
	prefixOf := func(s driver.Store) string {
		prefix, _ := prefixes.Load(s)
		return prefix.(string)
	}
	runSuite(t, drivertest.Harness{
		Remote: true, Strict: true, NoPermits: true, NoOrder: true,
		NewStore: func(t *testing.T) driver.Store {
			prefix := fmt.Sprintf("{%d}", stores.Add(1))
			s, err := redisstore.New(admin, redisstore.Redisson(), redisstore.Prefix(prefix), throwaway)
			must(t, err)
			prefixes.Store(s, prefix)
			return s
		},
		// This leaves out each name's fence counter, which RFencedLock needs kept.
		Litter: func(t *testing.T, s driver.Store) int { return len(lockKeys(t, admin, prefixOf(s))) },
		Delete: func(t *testing.T, s driver.Store, name string) {
			must(t, admin.Del(t.Context(), prefixOf(s)+name).Err())
		},
	})
}

func TestRedissonConformance(t *testing.T) {
	t.Parallel()
	conformAsRedisson(t, testenv.StartRedis(t).Client())
}

func TestRedissonConformanceInACluster(t *testing.T) {
	t.Parallel()
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: testenv.StartCluster(t, 3, 0).Addrs()})
	t.Cleanup(func() { _ = rdb.Close() })
	conformAsRedisson(t, rdb)
}
