package zkstore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
)

// stockConnections is the default of maxClientCnxns.
const stockConnections = 60

func useOnce(t *testing.T, c *baton.Client, prefix string, names int) {
	var jobs []func()
	for i := range names {
		jobs = append(jobs, func() {
			if err := c.Do(t.Context(), fmt.Sprint(prefix, i), func(context.Context, *baton.Hold) error { return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	runLimited(64, jobs)
}

// The server first looks for empty containers after a minute, which is longer than this takes.
func TestNamesUsedOnceAreRemovedFromAStockServer(t *testing.T) {
	t.Parallel()
	z, root := testenv.StartZooKeeper(t, testenv.StockLimits), newRoot()
	op := operator(t, z.Addr)
	exists := func(name string) bool {
		found, _, err := op.Exists(root + "/" + name)
		ok(t, err)
		return found
	}
	oneShot := func(prefix string, names int) {
		store := storeAt(t, root, []string{z.Addr})
		store.pruneWait = patience // however slow the machine
		c := clientOf(t, store)
		useOnce(t, c, prefix, names)
		ok(t, c.Close())
	}
	if oneShot("reused", 1); !exists("reused0") {
		t.Error("a name in a small root lost its node, which the next command must make again")
	}
	if oneShot("batch", 2*crowdedRoot); len(children(t, op, root)) != 2 {
		t.Errorf("Close left %d nodes", len(children(t, op, root)))
	}

	_, err := op.Create(root+"/once0", []byte("a program's data"), zk.FlagPersistent, zk.WorldACL(zk.PermAll))
	ok(t, err)
	c := clientAt(t, root, z.Addr)
	useOnce(t, c, "once", 2*crowdedRoot)
	held := take(t, clientAt(t, root, z.Addr), "once1")
	// On a slow machine, c may have thinned the root out by now.
	if oneShot("command", 1); exists("command0") && len(children(t, op, root)) > crowdedRoot+1 {
		t.Error("a command left its name in a crowded root")
	}
	testenv.Eventually(t, patience, "the names to go", func() bool { return len(children(t, op, root)) <= crowdedRoot })
	if !exists("once0") {
		t.Error("another program's node was removed")
	}
	ok(t, held.Unlock(t.Context()))
	useOnce(t, c, "once", 100)
}

// Each client stands for one command, with its own connection.
func TestMoreClientsThanAStockServerTakes(t *testing.T) {
	testenv.Slow(t, "waits for connections")
	const waiters = stockConnections + 20
	z, root := testenv.StartZooKeeper(t, testenv.StockLimits), newRoot()
	link := testenv.StartProxy(t, z.Addr)
	holder := clientAt(t, root, link.Addr)
	h := take(t, holder, "job")
	var turns turns
	var commands sync.WaitGroup
	defer commands.Wait()
	for range waiters {
		c := clientAt(t, root, z.Addr)
		commands.Go(func() {
			defer c.Close()
			if err := c.Do(t.Context(), "job", turns.take, baton.Wait(3*patience)); err != nil {
				t.Error(err)
			}
		})
	}
	testenv.Eventually(t, patience, "the server to turn clients away", func() bool {
		return strings.Contains(string(z.Log()), "Too many connections")
	})

	// Those that wait for a connection have time to take the holder's.
	link.Refuse()
	time.Sleep(2 * time.Second)
	link.Heal()
	try := clientAt(t, root, z.Addr)
	if _, err := try.TryLock(t.Context(), "job"); !errors.Is(err, baton.ErrBusy) {
		t.Errorf("a try got %v, want ErrBusy", err)
	}
	ok(t, try.Close())
	if err := errors.Join(h.Extend(t.Context(), time.Second), h.Unlock(t.Context()), holder.Close()); err != nil {
		t.Errorf("the holder: %v", err)
	}
}

func TestFullServerIsNamedAndWaitedFor(t *testing.T) {
	t.Parallel()
	z, root := testenv.StartZooKeeper(t, "maxClientCnxns=2"), newRoot()
	others := []*baton.Client{clientAt(t, root, z.Addr), clientAt(t, root, z.Addr)}
	for _, other := range others {
		_, err := other.Inspect(t.Context(), "job")
		ok(t, err)
	}
	c := clientAt(t, root, z.Addr)
	_, err := c.Lock(t.Context(), "job", baton.Wait(2*time.Second))
	if !errors.Is(err, baton.ErrUnavailable) || !strings.Contains(err.Error(), "maxClientCnxns") {
		t.Errorf("got %v, want the limit named", err)
	}
	defer time.AfterFunc(2*time.Second, func() { _ = others[0].Close() }).Stop()
	_, err = c.Lock(t.Context(), "job", baton.Wait(patience))
	ok(t, err)
}

// A server with no quorum hangs up on a handshake too.
func TestServerWithoutAQuorumIsNotFull(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ok(t, err)
	defer listener.Close()
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			request := make([]byte, 256)
			if n, _ := client.Read(request); string(request[:n]) == "srvr" {
				_, _ = client.Write([]byte("This ZooKeeper instance is not currently serving requests\n"))
			}
			_ = client.Close()
		}
	}()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err = clientAt(t, newRoot(), listener.Addr().String()).TryLock(ctx, "job")
	if !errors.Is(err, baton.ErrUnavailable) || !strings.Contains(err.Error(), "handshake") || ctx.Err() != nil {
		t.Errorf("got %v, want the failed handshake", err)
	}
}
