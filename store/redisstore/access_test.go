package redisstore_test

import (
	"bufio"
	"context"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store/redisstore"
)

// documentedUser makes the user of docs/redis.md, with more rules, and returns its URL.
func documentedUser(t *testing.T, server *testenv.Redis, more ...string) string {
	t.Helper()
	return userOfPage(t, server, "redis.md", more...)
}

func userOfPage(t *testing.T, server *testenv.Redis, page string, more ...string) string {
	t.Helper()
	doc, err := os.ReadFile("../../docs/" + page)
	must(t, err)
	var args []any
	for _, word := range append(strings.Fields(string(regexp.MustCompile(`(?m)^ACL SETUSER .*$`).Find(doc))), more...) {
		args = append(args, word)
	}
	must(t, server.Client().Do(t.Context(), args...).Err())
	return "redis://baton:PASSWORD@" + server.Addr
}

func TestConformanceAsTheDocumentedUser(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	url := documentedUser(t, server)
	// The scripts pass over some refusals, but the server logs them all.
	t.Cleanup(func() {
		denied, err := server.Client().Do(context.Background(), "acl", "log").Slice()
		if err != nil || len(denied) > 0 {
			t.Errorf("denied: %v, %v", denied, err)
		}
	})
	conform(t, server.Client(), func(opts ...redisstore.Option) (*redisstore.Store, error) {
		return redisstore.FromURL(url, opts...)
	})
}

func TestUserWithoutChannelRights(t *testing.T) {
	t.Parallel()
	url := documentedUser(t, testenv.StartRedis(t), "resetchannels")
	handOver(t, connect(t, url), connect(t, url), "a")
}

func TestUserWithoutInfoIsUnsafeUntilWaived(t *testing.T) {
	t.Parallel()
	url := documentedUser(t, testenv.StartRedis(t), "-info")
	_, err := connect(t, url).Lock(t.Context(), "a")
	wantUnsafe(t, err, "+info", "server_checks=off")
	handOver(t, connect(t, url+"?server_checks=off"), connect(t, url, redisstore.SkipServerChecks()), "a")
}

func TestWrongPasswordIsNamedButNotShown(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, "--requirepass", "right")
	_, err := connect(t, "redis://:s3cret@"+server.Addr).Lock(t.Context(), "a")
	if wantErr(t, err, baton.ErrUnavailable); !strings.Contains(err.Error(), "WRONGPASS") || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("got %v", err)
	}
}

func TestWaysToConnect(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "s")
	server := readyServer(t, "--unixsocket", socket)
	runEach(t, map[string]string{
		"RESP2": server.URL() + "?protocol=2", "RESP3": server.URL() + "?protocol=3", "socket": "unix://" + socket,
	}, func(t *testing.T, url string) {
		c, plain := connect(t, url), connect(t, server.URL())
		handOver(t, c, plain, t.Name())
		handOver(t, plain, c, t.Name())
	})
	runEach(t, map[string]int{"own RESP2 client": 2, "own RESP3 client": 3}, func(t *testing.T, protocol int) {
		rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Protocol: protocol})
		defer rdb.Close()
		s, err := redisstore.New(rdb)
		must(t, err)
		c := baton.New(s)
		handOver(t, connect(t, server.URL()), c, t.Name())
		must(t, c.Close())
		must(t, rdb.Ping(t.Context()).Err())
	})
}

func TestClientWithoutTimeoutsDoesNotHang(t *testing.T) {
	t.Parallel()
	proxy := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	proxy.Blackhole()
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr, ReadTimeout: -1})
	defer rdb.Close()
	s, err := redisstore.New(rdb)
	must(t, err)
	c := baton.New(s)
	defer c.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second)
	defer cancel()
	runEach(t, map[string]func() error{
		"lock":    func() error { _, err := c.Lock(ctx, "a"); return err },
		"inspect": func() error { _, err := c.Inspect(ctx, "a"); return err },
		"list": func() (last error) {
			for _, err := range c.List(ctx, "") {
				last = err
			}
			return last
		},
	}, func(t *testing.T, call func() error) {
		wantErr(t, call(), baton.ErrUnavailable)
		must(t, ctx.Err())
	})
}

func TestDatabasesAreSeparate(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	url := documentedUser(t, server, "+select")
	mustLock(t, connect(t, url+"/1"), "a")
	handOver(t, connect(t, url+"/2"), connect(t, url+"/2"), "a")
	_, err := connect(t, url+"/1").TryLock(t.Context(), "a")
	wantErr(t, err, baton.ErrBusy)
	if n := server.Client().DBSize(t.Context()).Val(); n != 0 {
		t.Errorf("database 0 has %d keys", n)
	}
}

func TestUnsafeClientsAreRefused(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": server.Addr}})
	defer ring.Close()
	pipeliner, err := server.Client().AutoPipeline()
	must(t, err)
	for reason, rdb := range map[string]redis.UniversalClient{
		"another shard": ring, "separate databases": new(redis.MultiDBClient), "one connection": pipeliner,
	} {
		_, err := redisstore.New(rdb)
		wantUnsafe(t, err, reason)
	}
}

func TestScriptsDeclareEveryKey(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Addr)
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = conn.Write([]byte("MONITOR\r\n"))
	must(t, err)
	lines := bufio.NewScanner(conn)
	lines.Scan()

	c := connect(t, server.URL())
	handOver(t, c, connect(t, server.URL()), "a")
	for name, mode := range modes {
		mustLock(t, c, name, mode)
		_, err := c.ForceUnlock(t.Context(), name)
		must(t, err)
	}
	must(t, server.Client().Echo(t.Context(), "the end").Err())

	var declared []string
	checked := 0
	for lines.Scan() && !strings.HasSuffix(lines.Text(), `"the end"`) {
		source, command, _ := strings.Cut(lines.Text(), `] "`)
		args := strings.Split(strings.TrimSuffix(command, `"`), `" "`)
		if strings.HasPrefix(args[0], "eval") {
			n, _ := strconv.Atoi(args[2])
			declared = args[3 : 3+n]
		} else if strings.HasSuffix(source, "lua") && args[0] != "PUBLISH" {
			for _, key := range args {
				if !strings.HasPrefix(key, "baton:") {
					continue
				}
				if checked++; !slices.Contains(declared, key) {
					t.Errorf("%s touches %s, outside %q", args[0], key, declared)
				}
			}
		}
	}
	if must(t, lines.Err()); checked == 0 {
		t.Error("no key was seen")
	}
}

// It counts the goroutines of the process, so it runs alone.
func TestCloseLeavesNoGoroutineOrConnection(t *testing.T) {
	server := testenv.StartRedis(t)
	connections, before := server.Info("connected_clients"), runtime.NumGoroutine()
	holder, waiter := connect(t, server.URL(), throwaway), connect(t, server.URL(), throwaway)
	handOver(t, holder, waiter, "a")
	rival := contend(t, waiter, "a", nil, mustLock(t, holder, "a"))
	awaitSubscribers(t, server, 2)
	must(t, waiter.Close())
	must(t, holder.Close())
	<-rival.done
	wantErr(t, rival.err, baton.ErrClosed)
	testenv.Eventually(t, 10*time.Second, "the goroutines and connections to end", func() bool {
		return runtime.NumGoroutine() <= before && server.Info("connected_clients") == connections
	})
}
