package quorumstore_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/drivertest"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store/quorumstore"
)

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
		Remote: true, Strict: true, NoShared: true, NoPermits: true, NoOrder: true,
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
					if !strings.HasSuffix(key, "\xffstate") && !strings.HasSuffix(key, "\xffguard") {
						n++
					}
				}
			}
			return n
		},
		Delete: func(t *testing.T, s driver.Store, name string) {
			// The servers cannot all lose it at one instant, and meanwhile a renewal or a
			// late request would put it back. So each also bars the claim's id.
			lock, queue := prefixOf(s)+name, prefixOf(s)+"\xffq"+name
			tombstone := redis.Z{Score: -float64(time.Now().Add(time.Hour).UnixMilli())}
			for _, server := range servers {
				if token := tokenAt(server, lock); token != "" {
					tombstone.Member = token
				}
			}
			for _, server := range servers {
				must(t, server.Client().ZAdd(t.Context(), queue, tombstone).Err())
				must(t, server.Client().Del(t.Context(), lock).Err())
			}
		},
	})
}

func TestQuorumConformance(t *testing.T) {
	t.Parallel()
	servers, url := startServers(t, 3)
	conform(t, servers, url)
}

func TestQuorumConformanceWithOneDead(t *testing.T) {
	t.Parallel()
	servers, url := startServers(t, 3)
	servers[0].Kill()
	conform(t, servers[1:], url)
}

func TestOwnClientsShareLocksWithAURL(t *testing.T) {
	t.Parallel()
	ns := start(t, 3)
	s, err := quorumstore.New([]*redis.Client{ns[2].Client(), ns[0].Client(), ns[1].Client()})
	must(t, err)
	own := &client{Client: baton.New(s)}
	contend(t, 10, own, ns.client(t))
	must(t, own.Close())
	must(t, ns[0].Client().Ping(t.Context()).Err())
}

func TestBadServerListsAreRefused(t *testing.T) {
	t.Parallel()
	servers, url := startServers(t, 3)
	a, b := servers[0], servers[1]
	for url, want := range map[string]string{
		"redis+quorum://" + a.Addr + "," + b.Addr: "three or more",
		url + "," + a.Addr:                        "listed twice",
		url + "?layout=redisson":                  "layout",
	} {
		if _, err := quorumstore.FromURL(url); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", url, err, want)
		}
	}
	for want, clients := range map[string][]*redis.Client{
		"three or more": {a.Client(), b.Client()},
		"listed twice":  {a.Client(), b.Client(), a.Client()},
		"nil":           {a.Client(), b.Client(), nil},
	} {
		if _, err := quorumstore.New(clients); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOneServerUnderTwoAddressesIsNoMajority(t *testing.T) {
	t.Parallel()
	ns := start(t, 2)
	ns[1].Kill()
	s, err := quorumstore.FromURL(ns.url() + "," + ns[0].Addr)
	must(t, err)
	c := baton.New(s)
	defer c.Close()
	if _, err := c.TryLock(t.Context(), "a"); !errors.Is(err, baton.ErrUnsafe) || !strings.Contains(err.Error(), "same server") {
		t.Fatalf("got %v, want ErrUnsafe", err)
	}
}

func TestOneServerUnderTwoAddressesRenewsNothing(t *testing.T) {
	t.Parallel()
	ns := start(t, 3)
	h := ns.client(t).lock(t, "a", baton.TTL(time.Minute))
	s, err := quorumstore.FromURL(nodes{ns[0], ns[0], ns[1]}.relink(t).url())
	must(t, err)
	c := baton.New(s)
	defer c.Close()
	// A majority can answer before the second address has.
	testenv.Eventually(t, patience, "ErrUnsafe", func() bool {
		resumed, err := c.Resume(t.Context(), "a", h.Token())
		if err == nil {
			err = resumed.Extend(t.Context(), time.Minute)
		}
		return errors.Is(err, baton.ErrUnsafe)
	})
}

func TestTryWaitsOutThePauseOfNewServers(t *testing.T) {
	t.Parallel()
	ns := nodes{{Redis: testenv.StartRedis(t)}, {Redis: testenv.StartRedis(t)}, {Redis: testenv.StartRedis(t)}}
	s, err := quorumstore.FromURL(ns.relink(t).url())
	must(t, err)
	c := baton.New(s)
	defer c.Close()
	_, err = c.TryLock(t.Context(), "a")
	must(t, err)
}

// The client then asks again under a new id, where the old one would wait for ever.
func TestClaimThatTheServersHaveBarredIsLost(t *testing.T) {
	t.Parallel()
	session := start(t, 3).client(t).session
	claim := driver.Claim{Name: "a", ID: rand.Text(), Life: time.Minute}
	if err := session.Release(t.Context(), claim, driver.Leave{Unused: true, Unsure: true}); !errors.Is(err, driver.ErrNotHeld) {
		t.Fatalf("got %v, want ErrNotHeld", err)
	}
	if _, err := session.Acquire(t.Context(), claim, true); !errors.Is(err, driver.ErrLost) {
		t.Fatalf("got %v, want ErrLost", err)
	}
}
