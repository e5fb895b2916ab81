package redisstore_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

// wantPause logs how long an event stopped the grants, which docs/redis.md tabulates.
func wantPause(t *testing.T, event string, since time.Time, least, most time.Duration) {
	t.Helper()
	took := time.Since(since)
	if t.Logf("pause: %s: %.1fs", event, took.Seconds()); took < least || took > most+2*slack {
		t.Errorf("%s stopped the grants for %v, want %v to %v", event, took, least, most)
	}
}

// awaitPromotion returns the replica that has become a primary.
func awaitPromotion(t *testing.T, standby []*testenv.Node) (promoted *testenv.Node) {
	testenv.Eventually(t, patience, "a promotion", func() bool {
		i := slices.IndexFunc(standby, func(n *testenv.Node) bool { return n.Info("role") == "master" })
		promoted = standby[max(i, 0)]
		return i >= 0
	})
	return promoted
}

func TestPauseAfterAPromotion(t *testing.T) {
	t.Parallel()
	type failover struct {
		start    func(*testing.T, int) shard
		replicas int
		killed   bool
		most     time.Duration
	}
	runEach(t, map[string]failover{
		"Sentinel, planned":              {sentinelShard, 1, false, 6 * time.Second},
		"Sentinel, killed":               {sentinelShard, 1, true, driver.DefaultLease},
		"Sentinel, killed, two replicas": {sentinelShard, 2, true, driver.DefaultLease + 2*time.Second},
		"Cluster, planned":               {clusterShard, 1, false, 10 * time.Second}, // as it takes on Redis 6.2
		"Cluster, killed":                {clusterShard, 1, true, driver.DefaultLease},
	}, func(t *testing.T, f failover) {
		s := f.start(t, f.replicas)
		c, standby := connect(t, s.url), s.Replicas(s.primary)
		h := mustLock(t, c, "{x}held")
		var planned sync.WaitGroup
		defer planned.Wait()
		if f.killed {
			s.failFast()
			s.primary.Kill()
		} else {
			planned.Go(s.failOver)
		}
		awaitPromotion(t, standby)
		promoted := time.Now()
		cycle(t, c, "{x}new")
		wantPause(t, t.Name(), promoted, 0, f.most)
		wantKept(t, h)
	})
}
