package redisstore_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

var layouts = map[string]string{"own": "", "redisson": "?layout=redisson&prefix=baton:"}

// agedServer is past the pause of a new server, so that this cannot hide a fault.
func agedServer(t *testing.T, args ...string) *testenv.Redis {
	server := readyServer(t, args...)
	time.Sleep(2 * time.Second)
	return server
}

func TestHoldsSurviveAFlush(t *testing.T) {
	t.Parallel()
	runEach(t, layouts, func(t *testing.T, params string) {
		runEach(t, map[string]func(*redis.Client, context.Context) *redis.StatusCmd{
			"FLUSHDB": (*redis.Client).FlushDB, "FLUSHALL": (*redis.Client).FlushAll,
		}, func(t *testing.T, flush func(*redis.Client, context.Context) *redis.StatusCmd) {
			server := agedServer(t)
			holder, known, stranger := connect(t, server.URL()+params), connect(t, server.URL()+params), connect(t, server.URL()+params)
			a, b := mustLock(t, holder, "a"), mustLock(t, holder, "b")
			cycle(t, known, "other")
			must(t, flush(server.Client(), t.Context()).Err())
			flushed := time.Now()
			rivals := []*contender{contend(t, known, "a", nil, a), contend(t, stranger, "b", nil, b)}
			mustLock(t, stranger, "other")
			wantPause(t, "flush", flushed, driver.DefaultLease-slack, driver.DefaultLease)
			for i, h := range []*baton.Hold{a, b} {
				must(t, context.Cause(h.Context()))
				must(t, h.Unlock(t.Context()))
				rivals[i].await(t)
			}
		})
	})
}

func TestFlushShowsToAStrangerThoughTheHolderIsCutOff(t *testing.T) {
	t.Parallel()
	server := agedServer(t)
	proxy := testenv.StartProxy(t, server.Addr)
	h := mustLock(t, connect(t, proxy.URL()), "a")
	proxy.Blackhole()
	must(t, server.Client().FlushAll(t.Context()).Err())
	contend(t, connect(t, server.URL()), "a", nil, h).await(t)
}

func TestHoldsSurviveASwapWithADatabaseThatBatonHasUsed(t *testing.T) {
	t.Parallel()
	server := agedServer(t)
	other := connect(t, server.URL()+"/1")
	cycle(t, other, "a")
	must(t, other.Close())
	holder := connect(t, server.URL())
	h := mustLock(t, holder, "a")
	must(t, server.Client().Do(t.Context(), "swapdb", 0, 1).Err())
	stranger := connect(t, server.URL())
	rival := contend(t, stranger, "a", nil, h)
	mustLock(t, stranger, "other")
	wantHolder(t, stranger, "a", h)
	must(t, h.Unlock(t.Context()))
	rival.await(t)
}

func TestHoldsSurviveAFlushOfOneClusterNode(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t, 3, 0)
	holder, rival := connect(t, c.URL()), connect(t, c.URL())
	h := mustLock(t, holder, clusterNames[0])
	cycle(t, rival, clusterNames[0]+"other")
	must(t, c.Nodes[0].Client().FlushAll(t.Context()).Err())
	next := contend(t, rival, clusterNames[0], nil, h)
	mustLock(t, rival, clusterNames[0]+"other")
	wantHolder(t, rival, clusterNames[0], h)
	must(t, h.Unlock(t.Context()))
	next.await(t)
}

func TestHolderGetsThroughToASilentReplacement(t *testing.T) {
	t.Parallel()
	old := testenv.StartProxy(t, agedServer(t).Addr)
	var addr atomic.Pointer[string]
	addr.Store(&old.Addr)
	rdb := redis.NewClient(&redis.Options{PoolSize: 20, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, *addr.Load())
	}})
	holder := connectOwn(t, rdb)
	old.SetLatency(20 * time.Millisecond) // so that every pool fills
	var callers sync.WaitGroup
	for i := range 20 {
		callers.Go(func() {
			_ = rdb.Ping(t.Context())
			_ = holder.Do(t.Context(), fmt.Sprint(i), func(context.Context, *baton.Hold) error { return nil })
		})
	}
	callers.Wait()
	h := mustLock(t, holder, "a")

	replacement := testenv.StartRedis(t)
	old.Blackhole()
	addr.Store(&replacement.Addr)
	stranger := connect(t, replacement.URL())
	rival := contend(t, stranger, "a", nil, h)
	mustLock(t, stranger, "other")
	wantHolder(t, stranger, "a", h)
	must(t, h.Unlock(t.Context()))
	rival.await(t)
}

// evict removes every key that has a TTL, and then gives the server room again.
func evict(t *testing.T, server *testenv.Redis, key string) {
	admin, ctx := server.Client(), t.Context()
	must(t, admin.ConfigSet(ctx, "maxmemory", "1").Err())
	testenv.Eventually(t, patience, "the eviction", func() bool { return admin.Exists(ctx, key).Val() == 0 })
	must(t, admin.ConfigSet(ctx, "maxmemory", "64mb").Err())
}

var mayEvict = []string{"--maxmemory", "64mb", "--maxmemory-policy", "volatile-lru"}

func evictUnrelated(t *testing.T, server *testenv.Redis) {
	must(t, server.Client().Set(t.Context(), "cached", "value", time.Hour).Err())
	evict(t, server, "cached")
}

func TestEvictionIsSeenAfterTheCountWasReset(t *testing.T) {
	t.Parallel()
	runEach(t, map[string]int{"lower": 3, "the same": 1}, func(t *testing.T, earlier int) {
		server := testenv.StartRedis(t, mayEvict...)
		for range earlier {
			evictUnrelated(t, server)
		}
		holder, rival := connect(t, server.URL()), connect(t, server.URL())
		cycle(t, rival, "other")
		h := mustLock(t, holder, "a")
		must(t, server.Client().ConfigResetStat(t.Context()).Err())
		evict(t, server, "baton:a")
		contend(t, rival, "a", nil, h).await(t)
	})
}

func TestEvictionThatHasStoppedIsAPause(t *testing.T) {
	t.Parallel()
	server := agedServer(t, mayEvict...)
	evictUnrelated(t, server)
	began := time.Now()
	_, err := connect(t, server.URL()).TryLock(t.Context(), "a")
	must(t, err)
	wantPause(t, "eviction", began, driver.DefaultLease-slack, driver.DefaultLease)
}

func TestEvictionThatGoesOnIsUnsafeButEndsNoWait(t *testing.T) {
	t.Parallel()
	server := agedServer(t, mayEvict...)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var terms atomic.Int32
	returned := make(chan error, 3)
	for range cap(returned) {
		c := connect(t, server.URL())
		go func() {
			returned <- c.Lead(ctx, "leader", func(ctx context.Context, _ *baton.Hold) error {
				terms.Add(1)
				<-ctx.Done()
				return nil
			})
		}()
	}
	c := connect(t, server.URL())
	awaitWaiters(t, c, "leader", 2)
	for range 10 {
		evictUnrelated(t, server)
		time.Sleep(400 * time.Millisecond)
	}
	_, err := c.TryLock(ctx, "a")
	wantUnsafe(t, err, "volatile-lru", "noeviction")
	testenv.Eventually(t, patience, "a new leader", func() bool { return terms.Load() == 2 || len(returned) > 0 })
	if len(returned) > 0 {
		t.Errorf("a candidate has left: %v", <-returned)
	}
}

func TestPauseCountsFromTheEndOfASlowLoad(t *testing.T) {
	t.Parallel()
	testenv.NeedsRedis7(t, "loading-process-events-interval-bytes")
	const keys, lease = 180, time.Minute
	server := readyServer(t, "--key-load-delay", "100000", "--loading-process-events-interval-bytes", "1024")
	for i := range keys {
		must(t, server.Client().Set(t.Context(), fmt.Sprint(i), strings.Repeat(fmt.Sprint(i), 300), 0).Err())
	}
	must(t, server.Client().Save(t.Context()).Err())
	holder, waiter := connect(t, server.URL()), connect(t, server.URL())
	h := mustLock(t, holder, "a", baton.Lease(lease))
	rival := make(chan error, 1)
	go func() { rival <- errorOf(waiter.Lock(t.Context(), "a")) }()
	awaitWaiters(t, holder, "a", 1)
	server.Restart()
	served := time.Now()
	mustLock(t, waiter, "other")
	wantPause(t, "restart from a snapshot, after loading", served, driver.DefaultLease-slack, driver.DefaultLease)
	wantHolder(t, waiter, "a", h)
	must(t, h.Unlock(t.Context()))
	must(t, <-rival)
}

func errorOf[T any](_ T, err error) error { return err }

func TestClaimWaitsForItsOwnTermAfterALoss(t *testing.T) {
	t.Parallel()
	const ttl = 22 * time.Second
	server := agedServer(t)
	c, gone := connect(t, server.URL()), connect(t, server.URL())
	cycle(t, c, "other")
	deadline := mustLock(t, gone, "a", baton.TTL(ttl)).Deadline()
	must(t, gone.Close())
	server.Restart()
	restarted := time.Now()
	mustLock(t, c, "other")
	wantPause(t, "empty restart", restarted, driver.DefaultLease-2*slack, driver.DefaultLease)
	if mustLock(t, c, "a", baton.TTL(ttl)); time.Now().Before(deadline) {
		t.Errorf("granted %v before the forgotten hold ends", time.Until(deadline))
	}
}

func TestRestartThatKeepsEverythingNeedsNoPause(t *testing.T) {
	t.Parallel()
	runEach(t, map[string]time.Duration{"always": 0, "everysec": driver.DefaultLease}, func(t *testing.T, pause time.Duration) {
		policy := t.Name()[strings.LastIndexByte(t.Name(), '/')+1:]
		server := agedServer(t, "--appendonly", "yes", "--appendfsync", policy)
		c := connect(t, server.URL())
		h := mustLock(t, c, "a")
		server.Restart()
		restarted := time.Now()
		mustLock(t, connect(t, server.URL()), "other")
		wantPause(t, "restart with appendfsync "+policy, restarted, pause-slack, pause)
		wantHolder(t, c, "a", h)
	})
}

func TestTryWaitsOutARestartButNotAHolder(t *testing.T) {
	t.Parallel()
	server := agedServer(t)
	must(t, server.Client().Save(t.Context()).Err())
	server.Restart()
	var won atomic.Int32
	runEach(t, map[string]int{"a": 1, "b": 2, "c": 3}, func(t *testing.T, _ int) {
		if _, err := connect(t, server.URL()).TryLock(t.Context(), "nightly", baton.HoldAtLeast(10*time.Second)); err == nil {
			won.Add(1)
		} else {
			wantErr(t, err, baton.ErrBusy)
		}
	})
	if won.Load() != 1 {
		t.Errorf("%d hosts ran the job", won.Load())
	}
}

func TestHoldSurvivesAProgramThatFillsItsPool(t *testing.T) {
	t.Parallel()
	const poolSize, lease = 2, 3 * time.Second
	server := readyServer(t)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: poolSize})
	c := connectOwn(t, rdb)
	h := mustLock(t, c, "a", baton.Lease(lease))
	var readers sync.WaitGroup
	for range 2 * poolSize {
		readers.Go(func() { rdb.BLPop(t.Context(), 2*lease, "empty") })
	}
	time.Sleep(lease + slack)
	must(t, context.Cause(h.Context()))
	must(t, h.Unlock(t.Context()))
	readers.Wait()
}

type countingHook struct{ commands *atomic.Int32 }

func (countingHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h countingHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h.commands.Add(int32(strings.Count(cmd.Name(), "eval")))
		return next(ctx, cmd)
	}
}

func (countingHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

// docs/redis.md says which of a client's options count, and that its hooks do not.
func TestOwnConnectionsUseTheClientsOptionsButNoHook(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, "--requirepass", password)
	var connects, commands atomic.Int32
	rdb := redis.NewClient(&redis.Options{
		Addr: server.Addr, DB: 2, ClientName: "orders", CredentialsProvider: func() (string, string) { return "", password },
		OnConnect: func(context.Context, *redis.Conn) error { connects.Add(1); return nil },
	})
	rdb.AddHook(countingHook{&commands})
	mustLock(t, connectOwn(t, rdb, throwaway), "a")
	if list := server.Client().ClientList(t.Context()).Val(); connects.Load() == 0 || commands.Load() > 0 || !strings.Contains(list, "name=orders") {
		t.Errorf("%d calls of OnConnect, %d scripts through the hook, and the clients are\n%s", connects.Load(), commands.Load(), list)
	}
	if n := rdb.Exists(t.Context(), "baton:a").Val(); n != 1 {
		t.Error("the lock is not in the client's database")
	}
}

func TestClientLeavesADemotedPrimaryBehindOneAddress(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	var addr atomic.Pointer[string]
	addr.Store(&p.primary.Addr)
	c := connectOwn(t, redis.NewClient(&redis.Options{Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, *addr.Load())
	}}))
	h := mustLock(t, c, "a")
	host, port, _ := net.SplitHostPort(p.replica.Addr)
	must(t, p.replica.Client().Do(t.Context(), "replicaof", "no", "one").Err())
	must(t, p.primary.Client().Do(t.Context(), "replicaof", host, port).Err())
	addr.Store(&p.replica.Addr)
	cycle(t, c, "other")
	wantKept(t, h)
}
