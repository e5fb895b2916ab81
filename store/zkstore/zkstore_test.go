package zkstore

import (
	"context"
	"crypto/rand"
	"errors"
	"path"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/drivertest"
	"github.com/batonlock/baton/internal/testenv"
)

// patience bounds what should take a moment.
const patience = 20 * time.Second

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func newRoot() string { return "/tests/" + rand.Text() }

func storeAt(t *testing.T, root string, servers []string, opts ...Option) *Store {
	t.Helper()
	s, err := New(servers, root, opts...)
	ok(t, err)
	return s
}

func clientOf(t *testing.T, s driver.Store) *baton.Client {
	c := baton.New(s)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func clientAt(t *testing.T, root string, servers ...string) *baton.Client {
	t.Helper()
	return clientOf(t, storeAt(t, root, servers))
}

func take(t *testing.T, c *baton.Client, name string, opts ...baton.Option) *baton.Hold {
	t.Helper()
	h, err := c.TryLock(t.Context(), name, opts...)
	ok(t, err)
	return h
}

// operator is a plain ZooKeeper client.
func operator(t *testing.T, addr string) *zk.Conn {
	t.Helper()
	c, _, err := zk.Connect([]string{addr}, patience, zk.WithLogger(discardLogger{}))
	ok(t, err)
	t.Cleanup(c.Close)
	return c
}

func children(t *testing.T, op *zk.Conn, dir string) []string {
	t.Helper()
	names, _, err := op.Children(dir)
	ok(t, unlessGone(err))
	return names
}

// An outcome is what a call of Lock gave.
type outcome struct {
	hold *baton.Hold
	err  error
	at   time.Time
}

// enqueue returns once the caller waits, and a function that awaits its hold.
func enqueue(t *testing.T, c *baton.Client, name string, opts ...baton.Option) func() outcome {
	t.Helper()
	waiters := func() int {
		info, err := c.Inspect(t.Context(), name)
		ok(t, err)
		return len(info.Waiters)
	}
	before, result := waiters(), make(chan outcome, 1)
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	go func() {
		defer cancel()
		h, err := c.Lock(ctx, name, opts...)
		result <- outcome{h, err, time.Now()}
	}()
	testenv.Eventually(t, patience, "the waiter to join", func() bool { return waiters() > before })
	return func() outcome {
		t.Helper()
		got := <-result
		ok(t, got.err)
		return got
	}
}

// runAll runs tests that mostly sleep all at once, however few the CPUs.
func runAll(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

// This test, TestFaults and TestEnsemble each run alone. Among many JVMs that are
// starting, a request can take most of a second.
func TestConformance(t *testing.T) {
	z := testenv.StartZooKeeper(t)
	op := operator(t, z.Addr)
	layout := func(opts ...Option) func(*testing.T) {
		return func(t *testing.T) {
			drivertest.Run(t, drivertest.Harness{
				NewStore: func(t *testing.T) driver.Store { return storeAt(t, newRoot(), []string{z.Addr}, opts...) },
				Strict:   true,
				Litter: func(t *testing.T, s driver.Store) (n int) {
					for _, child := range children(t, op, s.(*Store).root) {
						if child == valuesNode {
							n += len(children(t, op, s.(*Store).root+"/"+child))
						} else if child != clockNode {
							n++
						}
					}
					return n
				},
				Delete: func(t *testing.T, s driver.Store, name string) {
					dir := s.(*Store).dir(name)
					for _, child := range children(t, op, dir) {
						ok(t, op.Delete(path.Join(dir, child), anyVersion))
					}
				},
			})
		}
	}
	runAll(t, map[string]func(*testing.T){"Mutex": layout(), "ReadWrite": layout(WithReadWriteLayout())})
}

// A waiter behind a claim of its own client lists nothing until that has left,
// and must still let those in between go first.
func TestWaiterThatTrailsItsOwnClientKeepsItsPlace(t *testing.T) {
	t.Parallel()
	z, root := testenv.StartZooKeeper(t), newRoot()
	clients := []*baton.Client{clientAt(t, root, z.Addr), clientAt(t, root, z.Addr)}
	h := take(t, clients[0], "a")
	var waiters []func() outcome
	for i := range 8 {
		waiters = append(waiters, enqueue(t, clients[(i+1)%2], "a"))
	}
	for i, waiter := range waiters {
		time.Sleep(20 * time.Millisecond) // for a grant that comes out of turn
		released := time.Now()
		ok(t, h.Unlock(t.Context()))
		got := waiter()
		if h = got.hold; got.at.Before(released) {
			t.Errorf("waiter %d held %v before its turn", i, released.Sub(got.at))
		}
	}
}
