package redisstore_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store/redisstore"
)

func clusterShard(t *testing.T, replicas int) shard {
	c := testenv.StartCluster(t, 3, replicas)
	slot := c.Slot("x")
	primary := c.Primary(slot)
	return shard{
		Deployment: &c.Deployment, url: c.URL(), primary: primary,
		own:          func() redis.UniversalClient { return redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()}) },
		failOver:     func() { c.Failover(slot) },
		failFast:     c.FailFast,
		awaitOther:   func() { c.AwaitFailover(slot, primary) },
		neverPromote: [2]string{"cluster-replica-no-failover", "yes"},
	}
}

// clusterNames has a name on each of three primaries, in their order.
var clusterNames = []string{"{b}", "{c}", "{a}"}

func TestClusterConformance(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t, 3, 1, authArgs...)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs(), Password: password})
	cycle(t, connectOwn(t, rdb), "a")
	url := strings.Replace(c.URL(), "://", "://:"+password+"@", 1)
	conform(t, rdb, func(opts ...redisstore.Option) (*redisstore.Store, error) { return redisstore.FromURL(url, opts...) })
}

func TestClusterTakesBracesAndListsEveryShard(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t, 3, 0)
	names := slices.Concat(clusterNames, []string{"{", "}", "{}", "{}a", "}a{", "{a}b", "{{a}}", "a{}{b}", "{" + strings.Repeat("n", 99)})
	slices.Sort(names)
	for _, prefix := range []string{"baton:", "{app}:", "app}:"} {
		holder, rival := connect(t, c.URL(), redisstore.Prefix(prefix)), connect(t, c.URL(), redisstore.Prefix(prefix))
		o := newExclusionChecker(t)
		for _, name := range names {
			h := o.lock(holder, name)
			next := o.await(rival, name)
			must(t, h.Unlock(t.Context()))
			o.granted(next)
		}
		var listed []string
		for info, err := range holder.List(t.Context(), "") {
			must(t, err)
			listed = append(listed, info.Name)
		}
		if slices.Sort(listed); !slices.Equal(listed, names) {
			t.Errorf("prefix %q: listed %q, want %q", prefix, listed, names)
		}
	}
	for _, prefix := range []string{"app{", "{}app"} {
		if _, err := redisstore.FromURL(c.URL(), redisstore.Prefix(prefix)); err == nil {
			t.Errorf("prefix %q was accepted", prefix)
		}
	}
}

func TestClusterWaitsOnTheNodeThatWrote(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t, 3, 1)
	client := connect(t, c.URL())
	for range 5 {
		cycle(t, client, clusterNames[0])
	}
	for i, n := range c.Nodes {
		if waits := waitStats(t, n.Redis); (waits != "") != (i == 0) {
			t.Errorf("node %d has had WAIT %q", i, waits)
		}
	}
	c.CutReplication(c.Replicas(c.Nodes[0])[0])
	_, err := client.TryLock(t.Context(), clusterNames[0], baton.Wait(2*time.Second))
	wantErr(t, err, baton.ErrUnavailable)
	cycle(t, client, clusterNames[1])
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	testFailovers(t, clusterShard)
}

func TestClusterDeposedPrimary(t *testing.T) {
	t.Parallel()
	for _, cut := range []string{"CutSilently", "Reset"} {
		t.Run(cut, func(t *testing.T) {
			t.Parallel()
			s := clusterShard(t, 1)
			pinned := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{s.primary.Proxy.Addr}, Dialer: s.DialPinned(s.primary)})
			testDeposed(t, s, connectOwn(t, pinned), cut == "Reset")
		})
	}
}

func TestClusterNodeRestartedEmpty(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t, 3, 0)
	holder, rival, o := connect(t, c.URL()), connect(t, c.URL()), newExclusionChecker(t)
	var holds []*baton.Hold
	for i := range 12 {
		holds = append(holds, o.lock(holder, fmt.Sprint(i)))
	}
	h := o.lock(holder, clusterNames[0])
	next := o.await(rival, clusterNames[0])
	c.Nodes[0].Restart()
	o.lock(rival, clusterNames[0]+"fresh")
	wantKept(t, append(holds, h)...)
	must(t, h.Unlock(t.Context()))
	o.granted(next)
}

func TestClusterDeadNodeCostsNoHoldsOnTheOthers(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t, 3, 0, "--cluster-require-full-coverage", "no")
	client, o := connect(t, c.URL()), newExclusionChecker(t)
	var holds []*baton.Hold
	for _, name := range clusterNames {
		holds = append(holds, o.lock(client, name))
	}
	c.FailFast()
	c.Nodes[0].Freeze()
	time.Sleep(driver.DefaultLease + time.Second)
	wantErr(t, context.Cause(holds[0].Context()), baton.ErrLost)
	wantKept(t, holds[1:]...)
	cycle(t, client, clusterNames[1]+"fresh")
}

func TestClusterSlotMovedWhileHeldAndAwaited(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t, 3, 1)
	holder, rival, o := connect(t, c.URL()), connect(t, c.URL()), newExclusionChecker(t)
	slot := c.Slot("x")
	h := o.lock(holder, "{x}a")
	next := o.await(rival, "{x}a")
	o.churn("{x}hot", holder, rival)
	c.MoveSlot(slot, c.Nodes[0])
	wantKept(t, h)

	move := c.BeginMove(slot, c.Nodes[1])
	move.MoveKey()
	time.Sleep(4 * time.Second)
	move.Finish()
	wantKept(t, h)
	must(t, h.Unlock(t.Context()))
	o.granted(next)
	cycle(t, holder, "{x}fresh")
}

func TestClusterSlotTakesTheLossOfItsNodeAlong(t *testing.T) {
	t.Parallel()
	runEach(t, map[string]func(*testing.T, *testenv.Cluster, int){
		"flushed and moved": func(t *testing.T, c *testenv.Cluster, slot int) {
			must(t, c.Nodes[0].Client().FlushAll(t.Context()).Err())
			c.MoveSlot(slot, c.Nodes[1])
		},
		"dead and reassigned": func(t *testing.T, c *testenv.Cluster, _ int) {
			dead := c.Nodes[0].Client()
			id, assign := dead.ClusterMyID(t.Context()).Val(), []any{"cluster", "addslots"}
			for slot := range 16384 {
				assign = append(assign, slot)
			}
			lost := slices.MinFunc(dead.ClusterSlots(t.Context()).Val(), func(a, b redis.ClusterSlot) int { return a.Start - b.Start }) //nolint:staticcheck // Redis 6.2 has nothing newer
			c.Nodes[0].Kill()
			for _, n := range c.Nodes[1:] {
				must(t, n.Client().ClusterForget(t.Context(), id).Err())
			}
			must(t, c.Nodes[1].Client().Do(t.Context(), assign[:2+lost.End+1]...).Err())
		},
	}, func(t *testing.T, lose func(*testing.T, *testenv.Cluster, int)) {
		c := testenv.StartCluster(t, 3, 0)
		known, gone := connect(t, c.URL()), connect(t, c.URL())
		for _, name := range clusterNames {
			cycle(t, known, name)
		}
		taken := time.Now()
		mustLock(t, gone, clusterNames[0], baton.TTL(driver.DefaultLease))
		must(t, gone.Close())
		lose(t, c, c.Slot("b"))
		runEach(t, map[string]*baton.Client{"known": known, "stranger": connect(t, c.URL())}, func(t *testing.T, rival *baton.Client) {
			if cycle(t, rival, clusterNames[0]); time.Since(taken) < driver.DefaultLease {
				t.Errorf("a second holder after %v", time.Since(taken))
			}
		})
	})
}

func TestClusterWithTLS(t *testing.T) {
	t.Parallel()
	node, port, params := startTLS(t, issueCertificate(t, "ca.test", nil), "--cluster-enabled", "yes",
		"--cluster-port", fmt.Sprint(testenv.ReservePort(t)), "--cluster-announce-ip", "127.0.0.1")
	must(t, node.Client().Do(t.Context(), "cluster", "addslotsrange", 0, 16383).Err())
	testenv.Eventually(t, patience, "the cluster to serve", func() bool {
		return strings.Contains(node.Client().ClusterInfo(t.Context()).Val(), "cluster_state:ok")
	})
	url := "rediss+cluster://127.0.0.1:" + port + params
	handOver(t, connect(t, url), connect(t, url), "a")
}
