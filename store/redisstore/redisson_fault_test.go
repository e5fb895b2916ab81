package redisstore_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store/redisstore"
)

var (
	asRedisson    = redisstore.Redisson()
	redissonModes = map[string]baton.Option{"exclusive": nil, "shared": baton.Shared(), "ttl": modes["ttl"]}
)

func TestRedissonHoldsSurviveARestart(t *testing.T) {
	t.Parallel()
	runEach(t, redissonModes, func(t *testing.T, mode baton.Option) {
		server := testenv.StartRedis(t)
		h := mustLock(t, connect(t, server.URL(), asRedisson), "a", mode)
		server.Restart()
		stranger := connect(t, server.URL(), asRedisson)
		rival := contend(t, stranger, "a", nil, h)
		mustLock(t, stranger, "other") // the pause is over
		wantHolder(t, stranger, "a", h)
		if counter, err := server.Client().Get(t.Context(), "redisson_lock_token:{a}").Int64(); counter < h.Fence() {
			t.Errorf("the counter is at %d (%v), below fence %d", counter, err, h.Fence())
		}
		must(t, h.Unlock(t.Context()))
		rival.await(t)
	})
}

func TestRedissonLostLateAndDuplicatedRequests(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	direct := connect(t, server.URL(), asRedisson, throwaway)
	must(t, mustLock(t, direct, "warm").Unlock(t.Context()))
	runEach(t, map[string]mishap{
		"lost":       {inject: (*testenv.Proxy).DropReply},
		"duplicated": {inject: (*testenv.Proxy).DuplicateRequest, unseen: true},
		"late":       {inject: (*testenv.Proxy).HoldRequest, delayed: true},
	}, func(t *testing.T, m mishap) {
		m.unqueued = true
		runEach(t, map[string]func(*mishapScene, *testing.T){
			"acquire": (*mishapScene).acquire, "renew": (*mishapScene).renew,
			"extend": (*mishapScene).extend, "release": (*mishapScene).release,
		}, func(t *testing.T, play func(*mishapScene, *testing.T)) {
			runEach(t, redissonModes, func(t *testing.T, mode baton.Option) {
				proxy := testenv.StartProxy(t, server.Addr)
				victim := connect(t, proxy.URL(), asRedisson, throwaway)
				play(&mishapScene{mishap: m, name: t.Name(), mode: mode, proxy: proxy, victim: victim, direct: direct}, t)
				wantFree(t, direct, t.Name())
			})
		})
	})
}

func TestRedissonRefusesWhatItCannotKeep(t *testing.T) {
	t.Parallel()
	c := connect(t, testenv.StartCluster(t, 1, 0).URL(), asRedisson, throwaway)
	_, err := c.TryLock(t.Context(), "a", baton.Permits(1, 2))
	wantErr(t, err, baton.ErrUnsupported)
	for _, name := range []string{"a{b", "a}b", "a{}b", "}a{", "{}{a}"} {
		_, err := c.TryLock(t.Context(), name)
		wantErr(t, err, baton.ErrUnsupported)
	}
	for _, name := range []string{"a", "a{b}c", "}{a}"} {
		must(t, mustLock(t, c, name).Unlock(t.Context()))
	}
}

func TestRedissonLeavesForeignKeysAlone(t *testing.T) {
	t.Parallel()
	server, ctx := testenv.StartRedis(t), t.Context()
	admin, c := server.Client(), connect(t, server.URL(), asRedisson, throwaway)
	for _, write := range [][]any{
		{"set", "string", "x"}, {"rpush", "list", "x"}, {"zadd", "zset", 1, "x"}, {"hset", "hash", "x", 1},
		{"hset", "settings", "mode", "dark", "updated", 1 << 40}, {"hset", "file", "mode", "read", "size", 1 << 40},
	} {
		must(t, admin.Do(ctx, write...).Err())
		name := fmt.Sprint(write[1])
		before := admin.Dump(ctx, name).Val()
		_, err := c.TryLock(ctx, name)
		wantErr(t, err, baton.ErrBusy)
		_, err = c.TryLock(ctx, name, baton.Shared())
		wantErr(t, err, baton.ErrBusy)
		_, _ = c.ForceUnlock(ctx, name, baton.Now())
		if admin.Dump(ctx, name).Val() != before || admin.PTTL(ctx, name).Val() != -1 {
			t.Errorf("%s has changed", name)
		}
	}
	must(t, admin.Expire(ctx, "file", time.Hour).Err()) // now only its size tells it from a lock
	for info, err := range c.List(ctx, "") {
		t.Errorf("listed %+v, %v", info, err)
	}
}

// A dead reader leaves its field behind, which must not be taken for an RLock's.
func TestRedissonJoinsReadersBesideADeadOne(t *testing.T) {
	t.Parallel()
	server, ctx := testenv.StartRedis(t), t.Context()
	c := connect(t, server.URL(), asRedisson, throwaway)
	for _, dead := range []int{1, 600} {
		name := fmt.Sprint(dead)
		mustLock(t, c, name, baton.Shared())
		for i := range dead {
			must(t, server.Client().HSet(ctx, name, fmt.Sprint("client:", i), 1).Err())
		}
		mustLock(t, c, name, baton.Shared())
	}
}

func TestRedissonSubscriptionsEndAfterTheWait(t *testing.T) {
	t.Parallel()
	testenv.NeedsRedis7(t, "SSUBSCRIBE")
	cluster := testenv.StartCluster(t, 1, 0)
	admin, c := cluster.Nodes[0].Client(), connect(t, cluster.URL(), asRedisson, throwaway)
	awaitChannels := func(n int) {
		testenv.Eventually(t, patience, fmt.Sprint(n, " channels of each kind"), func() bool {
			return len(admin.PubSubChannels(t.Context(), "redisson*").Val()) == n &&
				len(admin.PubSubShardChannels(t.Context(), "redisson*").Val()) == n
		})
	}
	h := mustLock(t, c, "a")
	rival := contend(t, connect(t, cluster.URL(), asRedisson, throwaway), "a", nil, h)
	awaitChannels(2)
	must(t, h.Unlock(t.Context()))
	rival.within(t, time.Now(), time.Second)
	awaitChannels(0)
}

func TestRedissonAsTheDocumentedUser(t *testing.T) {
	t.Parallel()
	server, ctx := testenv.StartRedis(t), t.Context()
	url := userOfPage(t, server, "redisson.md") + "?layout=redisson&prefix=locks:"
	c := connect(t, url, throwaway)
	h := mustLock(t, c, "a")
	rival := contend(t, connect(t, url, throwaway), "a", nil, h)
	testenv.Eventually(t, patience, "the rival to subscribe", func() bool {
		return len(server.Client().PubSubChannels(ctx, "redisson*").Val()) == 2
	})
	must(t, h.Extend(ctx, time.Minute))
	must(t, h.Downgrade(ctx))
	must(t, h.Unlock(ctx))
	wantHolder(t, c, "a", rival.await(t))
	_, err := c.ForceUnlock(ctx, "a", baton.Now())
	must(t, err)
	if denied, err := server.Client().Do(context.Background(), "acl", "log").Slice(); err != nil || len(denied) > 0 {
		t.Errorf("denied: %v, %v", denied, err)
	}
}
