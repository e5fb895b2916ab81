package redisstore_test

import (
	"context"
	"errors"
	"strconv"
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

const password = "s3cret"

var authArgs = []string{"--requirepass", password, "--masterauth", password}

// An exclusionChecker sees every grant, and fails the test if an earlier hold on that
// name is still live or has no lower fence.
type exclusionChecker struct {
	t       *testing.T
	running sync.WaitGroup
	mu      sync.Mutex
	last    map[string]*baton.Hold
}

func newExclusionChecker(t *testing.T) *exclusionChecker {
	o := &exclusionChecker{t: t, last: map[string]*baton.Hold{}}
	t.Cleanup(o.running.Wait)
	return o
}

func (o *exclusionChecker) saw(name string, h *baton.Hold) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if last := o.last[name]; last != nil && h.Context().Err() == nil {
		if last.Context().Err() == nil {
			o.t.Errorf("%s has two holders", name)
		}
		if h.Fence() <= last.Fence() {
			o.t.Errorf("%s: fence %d follows %d", name, h.Fence(), last.Fence())
		}
	}
	o.last[name] = h
}

// acquire waits through outages, which Lock reports unless it is already in the queue.
func (o *exclusionChecker) acquire(c *baton.Client, name string) (*baton.Hold, error) {
	for end := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		h, err := c.Lock(o.t.Context(), name, baton.Wait(patience))
		if err == nil {
			o.saw(name, h)
		}
		if !errors.Is(err, baton.ErrUnavailable) || time.Now().After(end) || o.t.Context().Err() != nil {
			return h, err
		}
	}
}

func (o *exclusionChecker) lock(c *baton.Client, name string) *baton.Hold {
	o.t.Helper()
	h, err := o.acquire(c, name)
	must(o.t, err)
	return h
}

type grant struct {
	hold *baton.Hold
	err  error
}

// await returns once c is in the queue for name.
func (o *exclusionChecker) await(c *baton.Client, name string) <-chan grant {
	o.t.Helper()
	next := make(chan grant, 1)
	o.running.Go(func() {
		h, err := o.acquire(c, name)
		next <- grant{h, err}
	})
	testenv.Eventually(o.t, patience, "a waiter on "+name, func() bool {
		info, err := c.Inspect(o.t.Context(), name)
		return err == nil && len(info.Waiters) > 0
	})
	return next
}

func (o *exclusionChecker) granted(next <-chan grant) *baton.Hold {
	o.t.Helper()
	g := <-next
	must(o.t, g.err)
	return g.hold
}

// churn has the clients take turns on name until the test ends.
func (o *exclusionChecker) churn(name string, clients ...*baton.Client) {
	for _, c := range clients {
		o.running.Go(func() {
			for o.t.Context().Err() == nil {
				if h, err := o.acquire(c, name); err == nil {
					time.Sleep(50 * time.Millisecond)
					_ = h.Unlock(o.t.Context()) // it may meet the fault
				}
			}
		})
	}
}

// wantKept checks that the store still has each hold.
func wantKept(t *testing.T, holds ...*baton.Hold) {
	t.Helper()
	for _, h := range holds {
		testenv.Eventually(t, patience, "a renewal", func() bool {
			return !errors.Is(h.Extend(t.Context(), driver.DefaultLease), baton.ErrUnavailable)
		})
		must(t, context.Cause(h.Context()))
	}
}

func cycle(t *testing.T, c *baton.Client, name string) {
	t.Helper()
	must(t, newExclusionChecker(t).lock(c, name).Unlock(t.Context()))
}

func connectOwn(t *testing.T, rdb redis.UniversalClient, opts ...redisstore.Option) *baton.Client {
	s, err := redisstore.New(rdb, opts...)
	must(t, err)
	c := baton.New(s)
	t.Cleanup(func() { _, _ = c.Close(), rdb.Close() })
	return c
}

// waitStats returns the server's count of WAIT commands, or "" if it has had none.
func waitStats(t *testing.T, server *testenv.Redis) string {
	stats, err := server.Client().InfoMap(t.Context(), "commandstats").Result()
	must(t, err)
	calls, _, _ := strings.Cut(stats["Commandstats"]["cmdstat_wait"], ",")
	return calls
}

// An shard is the primary, under Sentinel or in a Cluster, of the names that
// start with "{x}".
type shard struct {
	*testenv.Deployment
	url          string
	own          func() redis.UniversalClient
	primary      *testenv.Node
	failOver     func()
	failFast     func() // precedes a fault that the servers must notice
	awaitOther   func()
	neverPromote [2]string // the setting that keeps a replica from being promoted
}

func testFailover(t *testing.T, start func(*testing.T, int) shard, replicas int, kill bool) {
	s := start(t, replicas)
	holder, rival, o := connect(t, s.url), connectOwn(t, s.own()), newExclusionChecker(t)
	standby := s.Replicas(s.primary)
	for _, other := range standby[1:] {
		must(t, other.Client().ConfigSet(t.Context(), s.neverPromote[0], s.neverPromote[1]).Err())
	}
	kept := o.lock(holder, "{x}kept")
	next := o.await(rival, "{x}kept")
	// A young server's restart guard would hide a fault in the others.
	testenv.Eventually(t, patience, "the replica to age", func() bool {
		time.Sleep(200 * time.Millisecond)
		uptime, _ := strconv.Atoi(standby[0].Info("uptime_in_seconds"))
		return time.Duration(uptime)*time.Second > driver.DefaultLease
	})
	o.churn("{x}hot", holder, rival)
	s.LagReplication(standby[0], 150*time.Millisecond)
	late := o.lock(holder, "{x}late")
	if kill {
		s.failFast()
		s.primary.Proxy.Refuse() // loses what is on its way to the replica
		s.primary.Kill()
		s.awaitOther()
	} else {
		s.failOver()
	}
	s.LagReplication(standby[0], 0)
	if h, err := rival.TryLock(t.Context(), "{x}late"); err == nil {
		o.saw("{x}late", h)
	}
	for _, c := range []*baton.Client{holder, rival} {
		must(t, o.lock(c, "{x}fresh").Unlock(t.Context()))
	}
	wantKept(t, kept, late)
	must(t, kept.Unlock(t.Context()))
	o.granted(next)
	must(t, late.Unlock(t.Context()))
	o.lock(rival, "{x}late")
}

// testDeposed leaves a holder alone with its primary, and has a rival take the
// lock from the next.
func testDeposed(t *testing.T, s shard, holder *baton.Client, reset bool) {
	rival, o := connect(t, s.url), newExclusionChecker(t)
	h := o.lock(holder, "{x}a")
	next := o.await(rival, "{x}a")
	s.failFast()
	s.Isolate(s.primary)
	s.primary.Proxy.Blackhole()
	if reset {
		must(t, s.primary.Client().ClientKillByFilter(t.Context(), "type", "replica").Err())
		must(t, s.primary.Client().ClientKillByFilter(t.Context(), "type", "pubsub").Err())
		time.Sleep(500 * time.Millisecond)
		_ = h.Extend(t.Context(), driver.DefaultLease) // a renewal that no replica hears of
	}
	s.awaitOther()
	o.granted(next)
	wantErr(t, context.Cause(h.Context()), baton.ErrLost)
}

func testFailovers(t *testing.T, start func(*testing.T, int) shard) {
	for replicas, count := range []string{"OneReplica", "TwoReplicas"} {
		for _, how := range []string{"Planned", "Killed"} {
			t.Run(how+count, func(t *testing.T) {
				t.Parallel()
				testFailover(t, start, replicas+1, how == "Killed")
			})
		}
	}
}

// startTLS starts a server that speaks TLS to clients and peers, and returns
// its TLS port and the URL parameters that trust it.
func startTLS(t *testing.T, ca *identity, args ...string) (server *testenv.Redis, port, params string) {
	id := issueCertificate(t, "redis.test", ca)
	port = strconv.Itoa(testenv.ReservePort(t))
	server = testenv.StartRedis(t, append(args, "--tls-port", port, "--tls-replication", "yes", "--tls-cluster", "yes",
		"--tls-ca-cert-file", ca.certFile, "--tls-cert-file", id.certFile, "--tls-key-file", id.keyFile)...)
	return server, port, "?tls_ca=" + ca.certFile + "&tls_cert=" + id.certFile + "&tls_key=" + id.keyFile
}
