package redisstore_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/internal/times"
)

// becalm makes the client's calm key last, so that a test need not race with it.
// It returns the key, and the life that the script had given it.
func becalm(t *testing.T, server *testenv.Redis, c *baton.Client, name string) (key string, life time.Duration) {
	t.Helper()
	const keep = `local key = redis.call('KEYS', 'baton:*calm*')[1]
		return key and {key, redis.call('PTTL', key), redis.call('PERSIST', key)} or {}`
	admin := server.Client()
	testenv.Eventually(t, patience, "a calm key", func() bool {
		cycle(t, c, name)
		found, _ := admin.Eval(t.Context(), keep, nil).Slice()
		if len(found) > 0 {
			key, life = found[0].(string), times.OfMillis(found[1].(int64))
		}
		return key != ""
	})
	return key, life
}

func TestCalmSkipsTheGuardButNeitherTheFenceNorTheQueue(t *testing.T) {
	t.Parallel()
	server, ctx := readyServer(t), t.Context()
	admin, c := server.Client(), connect(t, server.URL())
	key, life := becalm(t, server, c, "a")
	if life > 5*time.Millisecond {
		t.Errorf("the calm key lasts %v", life)
	}

	// The other client's options rule the key out, so it runs the guard.
	guarded, o := connect(t, server.URL(), throwaway), newWitness(t)
	must(t, admin.ConfigResetStat(ctx).Err())
	for range 10 {
		must(t, o.lock(c, "a").Unlock(ctx))
		must(t, o.lock(guarded, "a").Unlock(ctx))
	}
	if stats := admin.InfoMap(ctx, "commandstats"); !strings.HasPrefix(stats.Item("Commandstats", "cmdstat_bitfield"), "calls=10,") {
		t.Errorf("10 acquires did not skip the guard: %v", stats.Val())
	}

	const waiter = `baton1 BBBBBBBBBBBBBBBBBBBBBBBBBB SESSION234 x l15000 0 1 "" ""`
	must(t, admin.ZAdd(ctx, "baton:\xffqa", redis.Z{Score: 1, Member: waiter},
		redis.Z{Score: -float64(time.Now().Add(time.Hour).UnixMilli()), Member: "SESSION234"}).Err())
	must(t, admin.Set(ctx, key, 1, 0).Err())
	_, err := c.TryLock(ctx, "a")
	wantErr(t, err, baton.ErrBusy)

	last := o.lock(c, "b")
	must(t, last.Unlock(ctx))
	must(t, admin.Del(ctx, "baton:\xffstate").Err())
	must(t, admin.Set(ctx, key, 1, 0).Err())
	o.lock(c, "b") // its fence must still rise
}

func TestClusterCalmIsBriefAndStillWaitsForTheReplica(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartCluster(t, 3, 1)
	c, primary := connect(t, cluster.URL()), cluster.Nodes[0]
	if _, life := becalm(t, primary.Redis, c, clusterNames[0]); life > 100*time.Millisecond {
		t.Errorf("the calm key lasts %v", life)
	}
	cluster.CutReplication(cluster.Replicas(primary)[0])
	_, err := c.TryLock(t.Context(), clusterNames[0])
	wantErr(t, err, baton.ErrUnavailable)
}

// A voucher spares a slot the look at its node, but only for a moment.
func TestClusterVoucherDoesNotHideAnEviction(t *testing.T) {
	t.Parallel()
	cluster, ctx := testenv.StartCluster(t, 3, 0), t.Context()
	c, admin := connect(t, cluster.URL()), cluster.Nodes[0].Client()
	for range 3 {
		cycle(t, c, clusterNames[0])
	}
	must(t, admin.Set(ctx, clusterNames[0]+"cached", 1, time.Hour).Err())
	must(t, admin.Do(ctx, "config", "set", "maxmemory-policy", "volatile-lru").Err())
	must(t, admin.Do(ctx, "config", "set", "maxmemory", 1).Err())
	testenv.Eventually(t, patience, "an eviction", func() bool { return cluster.Nodes[0].Info("evicted_keys") != "0" })
	must(t, admin.Do(ctx, "config", "set", "maxmemory", 1<<30).Err())
	time.Sleep(100 * time.Millisecond)
	_, err := c.TryLock(ctx, clusterNames[0])
	wantErr(t, err, baton.ErrUnsafe)
}
