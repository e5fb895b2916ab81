package redisstore_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store/redisstore"
)

func sentinelShard(t *testing.T, replicas int) shard {
	s := testenv.StartSentinel(t, replicas)
	primary := s.Primary()
	return shard{
		Deployment: &s.Deployment, url: s.URL(), primary: primary,
		own: func() redis.UniversalClient {
			return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: testenv.MasterName, SentinelAddrs: s.Addrs()})
		},
		failOver:   func() { s.Failover() },
		failFast:   func() {}, // the sentinels always do
		awaitOther: func() { s.AwaitFailover(primary) },
		barred:     [2]string{"replica-priority", "0"},
	}
}

func TestSentinelConformance(t *testing.T) {
	t.Parallel()
	s := testenv.StartSentinel(t, 1, authArgs...)
	rdb := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: testenv.MasterName, SentinelAddrs: s.Addrs(), Password: password, DB: 3})
	own, url := connectOwn(t, rdb), strings.Replace(s.URL(), "://", "://:"+password+"@", 1)+"/3"
	o := newWitness(t)
	h := o.lock(own, "a")
	next := o.await(connect(t, url), "a")
	must(t, h.Unlock(t.Context()))
	must(t, o.granted(next).Unlock(t.Context()))
	if n := s.Primary().Client().DBSize(t.Context()).Val(); n != 0 {
		t.Errorf("database 0 has %d keys", n)
	}
	conform(t, rdb, func(opts ...redisstore.Option) (*redisstore.Store, error) { return redisstore.FromURL(url, opts...) })
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	testFailovers(t, sentinelShard)
}

// The holder is cut off from the sentinels too, so to it the primary is a lone server.
func TestSentinelDeposedPrimaryCutSilently(t *testing.T) {
	t.Parallel()
	s := sentinelShard(t, 1)
	testDeposed(t, s, connect(t, s.primary.URL()), false)
}

func TestSentinelDeposedPrimaryReset(t *testing.T) {
	t.Parallel()
	s := sentinelShard(t, 1)
	testDeposed(t, s, connect(t, s.primary.URL()), true)
}

func TestSentinelHoldSurvivesTheDeathOfTheReplica(t *testing.T) {
	t.Parallel()
	s := testenv.StartSentinel(t, 1)
	h, err := connect(t, s.URL()).Lock(t.Context(), "a")
	must(t, err)
	primary := s.Primary()
	s.Replicas(primary)[0].Kill()
	testenv.Eventually(t, 10*time.Second, "the primary to miss its replica", func() bool { return primary.Info("connected_slaves") == "0" })
	testenv.Eventually(t, 10*time.Second, "a renewal", func() bool { return h.Extend(t.Context(), time.Minute) == nil })
}

func TestSentinelWithTLSAndItsOwnPassword(t *testing.T) {
	t.Parallel()
	ca := issueCertificate(t, "ca.test", nil)
	_, dataPort, _ := startTLS(t, ca)
	sentinel, port, params := startTLS(t, ca, "--sentinel", "--requirepass", password)
	must(t, sentinel.Client().Do(t.Context(), "sentinel", "monitor", "main", "127.0.0.1", dataPort, 1).Err())
	url := "rediss+sentinel://127.0.0.1:" + port + "/main" + params + "&sentinel_password=" + password
	handOver(t, connect(t, url), connect(t, url), "a")
}
