package testenv

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	s := StartSentinel(t, 2)
	c := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: MasterName, SentinelAddrs: s.Addrs()})
	defer c.Close()
	old := s.Primary()
	must(t, c.Set(t.Context(), "k", "before", 0).Err())

	next := s.Failover()
	if role := next.Info("role"); next == old || role != "master" {
		t.Fatalf("after the failover %s is a %s", next.Addr, role)
	}
	Eventually(t, startTimeout, "the client to write to the new primary", func() bool {
		c.Set(t.Context(), "k", "after", 0)
		return next.Client().Get(t.Context(), "k").Val() == "after"
	})
}

func TestIsolatedPrimaryIsDeposedAndStillServes(t *testing.T) {
	t.Parallel()
	s := StartSentinel(t, 1)
	old := s.Primary()
	s.Isolate(old)
	next := s.AwaitFailover(old)
	must(t, connect(t, old.Proxy.Addr, 3).Set(t.Context(), "k", "stale", 0).Err())

	old.Proxy.Blackhole()
	pinned := redis.NewClient(&redis.Options{Addr: old.Proxy.Addr, Dialer: s.DialPinned(old)})
	defer pinned.Close()
	must(t, pinned.Get(t.Context(), "k").Err())
	if next.Client().Exists(t.Context(), "k").Val() != 0 {
		t.Error("a write crossed the partition")
	}

	s.Heal()
	Eventually(t, startTimeout, "the old primary to follow the new", func() bool { return len(s.Replicas(next)) == 1 })
}

func TestReplicationLagAndCut(t *testing.T) {
	t.Parallel()
	s := StartSentinel(t, 1)
	primary, replica := s.Nodes[0], s.Nodes[1]
	replicated := func(key string) bool { return replica.Client().Exists(t.Context(), key).Val() == 1 }

	const lag = 300 * time.Millisecond
	s.LagReplication(replica, lag)
	start := time.Now()
	must(t, primary.Client().Set(t.Context(), "lagged", 1, 0).Err())
	Eventually(t, startTimeout, "the lagged write", func() bool { return replicated("lagged") })
	if took := time.Since(start); took < lag {
		t.Errorf("replicated after %v", took)
	}

	s.CutReplication(replica)
	must(t, primary.Client().Set(t.Context(), "cut", 1, 0).Err())
	time.Sleep(2 * lag)
	if replicated("cut") {
		t.Error("a write crossed the cut")
	}
	s.Heal()
	Eventually(t, startTimeout, "the write to arrive after healing", func() bool { return replicated("cut") })
}

func TestClusterMovesSlotsAndFailsOver(t *testing.T) {
	t.Parallel()
	c := StartCluster(t, 3, 1)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()})
	defer client.Close()
	must(t, client.Set(t.Context(), "k", "v", 0).Err())
	slot := c.Slot("k")

	to := c.Primary((slot + slotCount/2) % slotCount)
	c.MoveSlot(slot, to)
	must(t, to.Client().Get(t.Context(), "k").Err())

	planned := c.Failover(slot)
	must(t, planned.Client().Get(t.Context(), "k").Err())

	to.awaitReplicating()
	c.FailFast()
	c.Isolate(planned)
	if next := c.AwaitFailover(slot, planned); next != to {
		t.Errorf("%s took over, want %s", next.Addr, to.Addr)
	}
	if role := planned.Info("role"); role != "master" {
		t.Errorf("the isolated node heard of the failover: it is a %s", role)
	}
}
