package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/drivertest"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store/redisstore"
)

// conform runs the suite on stores that differ in their prefix. admin reaches
// the same keys.
func conform(t *testing.T, admin redis.UniversalClient, open func(...redisstore.Option) (*redisstore.Store, error)) {
	var mu sync.Mutex
	prefixes := map[driver.Store]string{}
	prefixOf := func(s driver.Store) string {
		mu.Lock()
		defer mu.Unlock()
		return prefixes[s]
	}
	runSuite(t, drivertest.Harness{
		Remote: true, Strict: true,
		NewStore: func(t *testing.T) driver.Store {
			mu.Lock()
			defer mu.Unlock()
			prefix := fmt.Sprintf("baton:%d:", len(prefixes))
			s, err := open(redisstore.Prefix(prefix), redisstore.RestartGrace(0))
			must(t, err)
			prefixes[s] = prefix
			return s
		},
		Litter: func(t *testing.T, s driver.Store) int { return len(lockKeys(t, admin, prefixOf(s))) },
		Delete: func(t *testing.T, s driver.Store, name string) {
			must(t, admin.Del(t.Context(), prefixOf(s)+name).Err())
		},
	})
}

// lockKeys returns the keys under prefix, but for the lasting state keys.
func lockKeys(t *testing.T, admin redis.UniversalClient, prefix string) (keys []string) {
	var mu sync.Mutex
	collect := func(ctx context.Context, node *redis.Client) error {
		found, err := node.Keys(ctx, prefix+"*").Result()
		mu.Lock()
		defer mu.Unlock()
		for _, key := range found {
			if !strings.HasSuffix(key, "\xffstate") && !strings.HasSuffix(key, "\xffguard") {
				keys = append(keys, key)
			}
		}
		return err
	}
	if cluster, ok := admin.(*redis.ClusterClient); ok {
		must(t, cluster.ForEachMaster(t.Context(), collect))
	} else {
		must(t, collect(t.Context(), admin.(*redis.Client)))
	}
	return keys
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

// connect returns a client of the store at url, which lasts until t ends.
func connect(t *testing.T, url string, opts ...redisstore.Option) *baton.Client {
	t.Helper()
	s, err := redisstore.FromURL(url, opts...)
	must(t, err)
	c := baton.New(s)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

var throwaway = redisstore.RestartGrace(0)

func TestConformance(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	conform(t, server.Client(), func(opts ...redisstore.Option) (*redisstore.Store, error) {
		return redisstore.FromURL(server.URL(), opts...)
	})
}

func TestOneCallerMakesTwoRequestsACycle(t *testing.T) {
	t.Parallel()
	proxy := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	c := connect(t, proxy.URL(), throwaway)
	calls := 0
	proxy.HoldRequest(func(request []byte) bool {
		if strings.Contains(string(request), "baton:a") {
			calls++
		}
		return false
	})
	// A tight loop that can be cancelled would send a call again after a brief stall.
	for range 100 {
		must(t, c.Do(context.WithoutCancel(t.Context()), "a", func(context.Context, *baton.Hold) error { return nil }))
	}
	// The first request finds no script, and is sent again with it.
	if proxy.Requests(); calls != 201 {
		t.Errorf("100 cycles took %d requests, want 201", calls)
	}
}

func TestBusyCallersShareCalls(t *testing.T) {
	t.Parallel()
	proxy := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	proxy.SetLatency(5 * time.Millisecond)
	c := connect(t, proxy.URL(), throwaway)
	const callers, cycles = 400, 5
	var wg sync.WaitGroup
	for i := range callers {
		wg.Go(func() {
			for range cycles {
				opts := [][]baton.Option{nil, {baton.Shared()}, {baton.TTL(time.Minute)}}[i%3]
				if err := c.Do(t.Context(), fmt.Sprint(i), func(context.Context, *baton.Hold) error { return nil }, opts...); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if got := proxy.Requests(); got > callers*cycles {
		t.Errorf("%d operations took %d requests", 2*callers*cycles, got)
	}
}

func TestForeignKeysAreBusyAndUntouched(t *testing.T) {
	t.Parallel()
	server, ctx := testenv.StartRedis(t), t.Context()
	admin, c := server.Client(), connect(t, server.URL()+"?prefix=", throwaway)
	must(t, admin.Set(ctx, "string", "theirs", 0).Err())
	must(t, admin.Set(ctx, "lookalike", "baton1 but not a claim", 0).Err())
	must(t, admin.HSet(ctx, "hash", "field", 1).Err())
	for _, name := range []string{"string", "lookalike", "hash"} {
		before := admin.Dump(ctx, name).Val()
		for _, mode := range []baton.Option{nil, baton.Shared(), baton.Permits(1, 2)} {
			_, err := c.Lock(ctx, name, mode, baton.Wait(30*time.Millisecond))
			if busy, ok := errors.AsType[*baton.BusyError](err); !ok || !busy.Holders[0].Foreign {
				t.Errorf("%s: got %v, want a foreign holder", name, err)
			}
		}
		_, err := c.ForceUnlock(ctx, name, baton.Now())
		wantErr(t, err, baton.ErrBusy)
		wantErr(t, c.Unlock(ctx, name, strings.Repeat("A", 26)), baton.ErrNotHeld)
		if admin.Dump(ctx, name).Val() != before || admin.TTL(ctx, name).Val() != -1 {
			t.Errorf("%s was altered", name)
		}
	}
	for info, err := range c.List(ctx, "") {
		t.Errorf("List yielded %v, %v", info, err)
	}
}

func TestForeignLockIsListedWhileItIsWaitedFor(t *testing.T) {
	t.Parallel()
	server, ctx := testenv.StartRedis(t), t.Context()
	c := connect(t, server.URL()+"?prefix=", throwaway)
	must(t, server.Client().Set(ctx, "job", "theirs", 0).Err())
	go func() { _, _ = c.Lock(ctx, "job") }()
	awaitWaiters(t, c, "job", 1)
	var listed []baton.Info
	for info, err := range c.List(ctx, "") {
		must(t, err)
		listed = append(listed, info)
	}
	if len(listed) != 1 || !listed[0].Holders[0].Foreign || len(listed[0].Waiters) != 1 {
		t.Errorf("List yielded %+v", listed)
	}
}

func TestWaiterFollowsAForeignHolder(t *testing.T) {
	t.Parallel()
	server, ctx := testenv.StartRedis(t), t.Context()
	c := connect(t, server.URL()+"?prefix=", throwaway)
	must(t, server.Client().SetNX(ctx, "job", "theirs", time.Minute).Err())
	time.AfterFunc(100*time.Millisecond, func() { server.Client().Del(ctx, "job") })
	_, err := c.Lock(ctx, "job", baton.Wait(10*time.Second))
	must(t, err)
	if server.Client().SetNX(ctx, "job", "theirs", time.Minute).Val() {
		t.Error("SET NX took a lock that baton holds")
	}
}

// Released clients share these keys and values with every later one.
func TestLayoutIsStable(t *testing.T) {
	t.Parallel()
	server, ctx := testenv.StartRedis(t), t.Context()
	admin, c := server.Client(), connect(t, server.URL(), throwaway)
	const token, record = "AAAAAAAAAAAAAAAAAAAAAAAAAA", ` SESSION234 x t60000 0 42 "web-1" "nightly \"run\""`
	must(t, admin.Set(ctx, "baton:one", "baton1 "+token+record+"\t1700000000000000", time.Minute).Err())
	far := time.Now().Add(time.Hour).UnixMilli()
	must(t, admin.Set(ctx, "baton:many", fmt.Sprintf("baton1 %s SESSION234 p2/3 l15000 0 42 \"web-1\" \"\"\t7\t%d\t0\t0", token, far), time.Hour).Err())
	must(t, admin.ZAdd(ctx, "baton:\xffqone",
		redis.Z{Score: 1700000000000001, Member: "baton1 " + strings.Repeat("B", 26) + record},
		redis.Z{Score: -float64(far), Member: "SESSION234"}).Err())

	info, err := c.Inspect(ctx, "one")
	must(t, err)
	if h := info.Holders[0]; h.Host != "web-1" || h.PID != 42 || h.Label != `nightly "run"` || h.Fence != 1700000000000000 || len(info.Waiters) != 1 {
		t.Errorf("got %+v", info)
	}
	must(t, c.Unlock(ctx, "one", token))
	if got := admin.Get(ctx, "baton:one").Val(); !strings.HasPrefix(got, "baton1 "+strings.Repeat("B", 26)+record+"\t") {
		t.Errorf("the waiter was not granted: %q", got)
	}
	_, err = c.TryLock(ctx, "many", baton.Permits(2, 3))
	wantErr(t, err, baton.ErrBusy)
	_, err = c.TryLock(ctx, "many", baton.Permits(1, 3))
	must(t, err)
	if state := admin.Get(ctx, "baton:\xffstate").Val(); len(state) != 63 || state[0] != 1 {
		t.Errorf("the state key is %q", state)
	}
}
