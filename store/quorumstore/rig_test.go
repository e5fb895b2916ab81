package quorumstore_test

import (
	"context"
	"flag"
	"os"
	"regexp"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store/quorumstore"
)

// patience bounds a wait for something that must happen.
const patience = 30 * time.Second

func TestMain(m *testing.M) {
	logging.Disable()
	_ = flag.Set("test.parallel", "16") // these tests mostly sleep
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A node is a server and one way to it.
type node struct {
	*testenv.Redis
	link *testenv.Proxy
}

// holder returns the token of the claim that the server has for name, if any.
func (n node) holder(name string) string { return tokenAt(n.Redis, "baton:"+name) }

func tokenAt(server *testenv.Redis, key string) string {
	if fields := strings.Fields(server.Client().Get(context.Background(), key).Val()); len(fields) > 1 {
		return fields[1]
	}
	return ""
}

// nodes are in the store's order, so waiters queue on the first.
type nodes []node

// start returns servers that are past the pause of a new server.
func start(t *testing.T, n int) nodes {
	ns := make(nodes, n)
	for i := range ns {
		ns[i].Redis = testenv.StartRedis(t)
	}
	ns = ns.relink(t)
	time.Sleep(driver.WaiterLife + time.Second)
	return ns
}

// relink returns the same servers behind new proxies.
func (ns nodes) relink(t *testing.T) nodes {
	linked := make(nodes, len(ns))
	for i, n := range ns {
		linked[i] = node{n.Redis, testenv.StartProxy(t, n.Addr)}
	}
	slices.SortFunc(linked, func(a, b node) int { return strings.Compare(a.link.Addr, b.link.Addr) })
	return linked
}

func (ns nodes) url() string {
	var addrs []string
	for _, n := range ns {
		addrs = append(addrs, n.link.Addr)
	}
	return "redis+quorum://" + strings.Join(addrs, ",")
}

// A client is a baton.Client whose session a test can look into.
type client struct {
	*baton.Client
	store   driver.Store
	session driver.Session
}

func (c *client) Open(l driver.Listener) driver.Session {
	s := c.store.Open(l)
	if c.session == nil {
		c.session = s
	}
	return s
}

// client returns a client on default settings that has used the servers.
func (ns nodes) client(t *testing.T) *client {
	s, err := quorumstore.FromURL(ns.url())
	must(t, err)
	c := &client{store: s}
	c.Client = baton.New(c)
	t.Cleanup(func() { _ = c.Close() })
	must(t, c.lock(t, "warm").Unlock(t.Context()))
	return c
}

func (c *client) lock(t *testing.T, name string, opts ...baton.Option) *baton.Hold {
	t.Helper()
	h, err := c.TryLock(t.Context(), name, append(opts, baton.Wait(patience))...)
	must(t, err)
	return h
}

// contend has two workers of each client add to a counter that only the lock
// guards. It fails on an overlap, a fence that does not rise, or a wrong count.
func contend(t *testing.T, rounds int, clients ...*client) {
	t.Helper()
	var inside, fence, counter atomic.Int64
	var workers sync.WaitGroup
	for _, c := range slices.Concat(clients, clients) {
		workers.Go(func() {
			for range rounds {
				err := c.Do(t.Context(), "counter", func(_ context.Context, h *baton.Hold) error {
					if inside.Add(1) != 1 {
						t.Error("two holders")
					}
					defer inside.Add(-1)
					if last := fence.Swap(h.Fence()); last >= h.Fence() {
						t.Errorf("fence %d after %d", h.Fence(), last)
					}
					n := counter.Load()
					time.Sleep(time.Millisecond)
					counter.Store(n + 1)
					return nil
				}, baton.Wait(patience))
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()
	if got, want := counter.Load(), int64(2*len(clients)*rounds); got != want {
		t.Fatalf("counted %d, want %d", got, want)
	}
}

// outlive fails unless the hold is renewed by a request that is sent from now on.
func outlive(t *testing.T, h *baton.Hold) {
	t.Helper()
	beyond := time.Now().Add(driver.DefaultLease)
	testenv.Eventually(t, patience, "a renewal", func() bool { return h.Context().Err() != nil || h.Deadline().After(beyond) })
	must(t, context.Cause(h.Context()))
}

// track returns a count of the goroutines that descend from this one from now on.
func track(t *testing.T) func() int {
	pprof.SetGoroutineLabels(pprof.WithLabels(t.Context(), pprof.Labels("test", t.Name())))
	group := regexp.MustCompile(`(?m)^(\d+) @.*\n# labels: \{"test":"` + regexp.QuoteMeta(t.Name()) + `"\}`)
	return func() (n int) {
		var profile strings.Builder
		must(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
		for _, match := range group.FindAllStringSubmatch(profile.String(), -1) {
			count, _ := strconv.Atoi(match[1])
			n += count
		}
		return n - 1
	}
}
