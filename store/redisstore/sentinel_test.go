package redisstore_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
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
		failOver:     func() { s.Failover() },
		failFast:     func() {}, // the sentinels always do
		awaitOther:   func() { s.AwaitFailover(primary) },
		neverPromote: [2]string{"replica-priority", "0"},
	}
}

func TestSentinelConformance(t *testing.T) {
	t.Parallel()
	s := testenv.StartSentinel(t, 1, authArgs...)
	rdb := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: testenv.MasterName, SentinelAddrs: s.Addrs(), Password: password, DB: 3})
	own, url := connectOwn(t, rdb), strings.Replace(s.URL(), "://", "://:"+password+"@", 1)+"/3"
	o := newExclusionChecker(t)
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

// sentinelClients has the ways to reach a primary through its Sentinels.
var sentinelClients = map[string]func(*testing.T, shard) *baton.Client{
	"URL":        func(t *testing.T, s shard) *baton.Client { return connect(t, s.url) },
	"own client": func(t *testing.T, s shard) *baton.Client { return connectOwn(t, s.own()) },
}

// The old primary goes on accepting writes for some seconds, and then forgets them.
func TestPlannedFailoverUndoesNothingThatWasReported(t *testing.T) {
	t.Parallel()
	for name, replicas := range map[string]int{"URL": 1, "own client": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, ctx := sentinelShard(t, replicas), t.Context()
			c := sentinelClients[name](t, s)
			standby := s.Replicas(s.primary)
			var extended, released []*baton.Hold
			for i := range 5 {
				extended = append(extended, mustLock(t, c, fmt.Sprint("extended", i), baton.TTL(time.Minute)))
				released = append(released, mustLock(t, c, fmt.Sprint("released", i), baton.TTL(time.Hour)))
			}
			var failover, calls sync.WaitGroup
			failover.Go(s.failOver)
			promoted := awaitPromotion(t, standby)
			for i := range extended {
				calls.Go(func() {
					if err := extended[i].Extend(ctx, time.Hour); err != nil {
						t.Logf("extend: %v", err)
					} else if left := promoted.Client().PTTL(ctx, fmt.Sprint("baton:extended", i)).Val(); left < 50*time.Minute {
						t.Errorf("an extension was reported, and the new primary has %v", left)
					}
				})
				calls.Go(func() {
					if err := released[i].Unlock(ctx); err != nil || promoted.Client().Exists(ctx, fmt.Sprint("baton:released", i)).Val() != 0 {
						t.Errorf("the new primary still has a lock whose release gave %v", err)
					}
				})
				time.Sleep(200 * time.Millisecond)
			}
			calls.Wait()
			failover.Wait()
		})
	}
}

func TestFailoverThatNoClientSawCountsFromWhenItHappened(t *testing.T) {
	t.Parallel()
	s := sentinelShard(t, 1)
	first := connect(t, s.url)
	cycle(t, first, "a")
	must(t, first.Close())
	s.failOver()
	promoted := awaitPromotion(t, slices.DeleteFunc(slices.Clone(s.Nodes), func(n *testenv.Node) bool { return n == s.primary }))
	// The age of its link dates the failover, and the Sentinels may make it connect twice.
	oldLink := regexp.MustCompile(` age=(1[7-9]|[2-9]\d) `)
	time.Sleep(driver.DefaultLease)
	testenv.Eventually(t, patience, "the old primary to have followed for a lease", func() bool {
		links, _ := promoted.Client().Do(t.Context(), "client", "list", "type", "replica").Text()
		return oldLink.MatchString(links)
	})
	asked := time.Now()
	cycle(t, connect(t, s.url), "a")
	wantPause(t, "a failover some time ago", asked, 0, 0)
}

func TestPromotedReplicaThatWasOutOfTouchPausesWhileHoldersRestore(t *testing.T) {
	t.Parallel()
	s := testenv.StartSentinel(t, 1)
	for _, sentinel := range s.Sentinels { // or they would refuse a replica whose link was down for so long
		must(t, sentinel.Client().Do(t.Context(), "sentinel", "set", testenv.MasterName, "down-after-milliseconds", 3000).Err())
	}
	primary, holder, o := s.Primary(), connect(t, s.URL()), newExclusionChecker(t)
	before := o.lock(holder, "before")
	s.CutReplication(s.Replicas(primary)[0])
	must(t, primary.Client().ClientKillByFilter(t.Context(), "type", "replica").Err())
	during := o.lock(holder, "during")
	primary.Kill()
	s.AwaitFailover(primary)
	promoted, stranger := time.Now(), connect(t, s.URL())
	rivals := []*contender{contend(t, stranger, "before", nil, before), contend(t, stranger, "during", nil, during)}
	o.lock(stranger, "other")
	wantPause(t, "promotion of a stale replica", promoted, driver.DefaultLease-2*slack, driver.DefaultLease)
	for i, h := range []*baton.Hold{before, during} {
		wantKept(t, h)
		must(t, h.Unlock(t.Context()))
		rivals[i].await(t)
	}
}

// A short repl-timeout has the primary drop its replica, as it does after a minute by default.
// Its Sentinels' connections still look open.
func TestPrimaryThatIsCutOffNeverGrantsAgain(t *testing.T) {
	t.Parallel()
	s := testenv.StartSentinel(t, 1, "--repl-timeout", "3")
	primary := s.Primary()
	beside := connect(t, primary.URL())
	cycle(t, beside, "a")
	s.Isolate(primary)
	s.AwaitFailover(primary)
	for end := time.Now().Add(driver.DefaultLease + 10*time.Second); time.Now().Before(end) && !t.Failed(); {
		runEach(t, map[string]*baton.Client{"known": beside, "stranger": connect(t, primary.URL())}, func(t *testing.T, c *baton.Client) {
			wantErr(t, errorOf(c.Lock(t.Context(), t.Name(), baton.Wait(5*time.Second))), baton.ErrUnavailable)
		})
	}
}

func TestHoldsSurviveAReplicaThatStallsOrDies(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testenv.Redis){"URL": (*testenv.Redis).Freeze, "own client": (*testenv.Redis).Kill} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sentinelShard(t, 1)
			c := sentinelClients[name](t, s)
			plain, job := mustLock(t, c, "plain"), mustLock(t, c, "job", baton.Grace(5*time.Second))
			fault(s.Replicas(s.primary)[0].Redis)
			failed := time.Now()
			newExclusionChecker(t).lock(c, "other")
			wantPause(t, "replica lost ("+name+")", failed, driver.DefaultLease-slack, driver.DefaultLease+2*time.Second)
			must(t, plain.Unlock(t.Context()))
			must(t, job.Unlock(t.Context()))
		})
	}
}
