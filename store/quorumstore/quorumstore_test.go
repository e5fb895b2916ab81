package quorumstore_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/drivertest"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store/quorumstore"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startServers(t *testing.T, n int) (servers []*testenv.Redis, url string) {
	var addrs []string
	for range n {
		server := testenv.StartRedis(t)
		servers, addrs = append(servers, server), append(addrs, server.Addr)
	}
	return servers, "redis+quorum://" + strings.Join(addrs, ",")
}

// conform runs the suite on the store at url, of which the servers are alive.
func conform(t *testing.T, servers []*testenv.Redis, url string) {
	var stores atomic.Int64
	var prefixes sync.Map
	prefixOf := func(s driver.Store) string {
		prefix, _ := prefixes.Load(s)
		return prefix.(string)
	}
	drivertest.Run(t, drivertest.Harness{
		Remote: true, NoShared: true, NoPermits: true, NoOrder: true,
		NewStore: func(t *testing.T) driver.Store {
			prefix := fmt.Sprintf("%d:", stores.Add(1))
			s, err := quorumstore.FromURL(url + "?restart_grace=0&prefix=" + prefix)
			must(t, err)
			prefixes.Store(s, prefix)
			return s
		},
		Litter: func(t *testing.T, s driver.Store) (n int) {
			for _, server := range servers {
				keys, err := server.Client().Keys(t.Context(), prefixOf(s)+"*").Result()
				must(t, err)
				for _, key := range keys {
					if !strings.HasSuffix(key, "\xffstate") {
						n++
					}
				}
			}
			return n
		},
		Delete: func(t *testing.T, s driver.Store, name string) {
			for _, server := range servers {
				must(t, server.Client().Del(t.Context(), prefixOf(s)+name).Err())
			}
		},
	})
}

func TestQuorumConformance(t *testing.T) {
	t.Parallel()
	servers, url := startServers(t, 3)
	conform(t, servers, url)
}
