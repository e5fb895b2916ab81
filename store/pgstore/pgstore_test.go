package pgstore

import (
	"context"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/drivertest"
	"github.com/batonlock/baton/internal/testenv"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t, "max_connections=500") // for the clients of many tests at once
	drivertest.Run(t, harness(server, server.URL()))
}

func TestWatchLeavesNoListenerInAPooler(t *testing.T) {
	t.Parallel()
	link := testenv.StartProxy(t, testenv.StartPgBouncer(t, testenv.StartPostgres(t)))
	listen := link.DropReply(testenv.Containing("LISTEN"))
	c := client(t, testenv.PostgresURL(link.Addr))
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	for _, err := range c.Watch(ctx, "a") {
		if ctx.Err() == nil {
			must(t, err)
		}
	}
	if listen.Fired() {
		t.Error("it sent LISTEN")
	}
}

func TestBehindPgBouncer(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	url := testenv.PostgresURL(testenv.StartPgBouncer(t, server))
	clients := []*baton.Client{client(t, url), client(t, url)}
	h, began := lock(t, clients[0], "a"), time.Now()
	const handOvers = 10
	for i := range handOvers {
		next := make(chan *baton.Hold)
		go func() { next <- lock(t, clients[(i+1)%2], "a") }()
		testenv.Eventually(t, patience, "a waiter", func() bool {
			info, _ := clients[0].Inspect(t.Context(), "a")
			return len(info.Waiters) == 1
		})
		must(t, h.Unlock(t.Context()))
		earlier := h
		if h = <-next; h.Fence() <= earlier.Fence() {
			t.Fatalf("fence %d follows %d", h.Fence(), earlier.Fence())
		}
	}
	if took := time.Since(began); took > handOvers*driver.Heartbeat*3/4 {
		t.Errorf("the hand-overs took %v, as if only heartbeats woke the waiters", took)
	}
	for range 5 {
		if channels, err := testenv.Query(url, "SELECT count(*) FROM pg_listening_channels()"); channels != "0" {
			t.Fatalf("a pooled connection listens on %s channels (%v)", channels, err)
		}
	}
}

func TestUse(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	for name, test := range map[string]func(*testing.T, *testenv.Postgres){
		"first use at once": firstUseAtOnce, "plain role": plainRole, "odd names": oddNames, "full pool": fullPool,
		"role settings": roleSettings, "format": storedFormat, "deleted counter": fenceRisesAboveADeletedCounter,
	} {
		t.Run(name, func(t *testing.T) { test(t, server) })
	}
}

func firstUseAtOnce(t *testing.T, server *testenv.Postgres) {
	var clients sync.WaitGroup
	for i := range 12 {
		c := client(t, server.URL()+"&schema=fresh")
		clients.Go(func() {
			if _, err := c.TryLock(t.Context(), fmt.Sprint(i)); err != nil {
				t.Error(err)
			}
		})
	}
	clients.Wait()
}

func plainRole(t *testing.T, server *testenv.Postgres) {
	server.Query("CREATE ROLE app LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
	s := open(t, strings.Replace(server.URL(), "postgres@", "app@", 1), Table("granted"))
	c := clientOf(t, s)
	if _, err := c.TryLock(t.Context(), "a"); err == nil || !strings.Contains(err.Error(), "Store.DDL") || !strings.Contains(err.Error(), "permission denied") {
		t.Fatalf("got %v, want the cause and the remedy", err)
	}
	server.Query(s.DDL() + s.DDL() + "GRANT SELECT, INSERT, UPDATE, DELETE ON granted, granted_state, granted_values TO app")
	must(t, lock(t, c, "a").Unlock(t.Context()))
}

func oddNames(t *testing.T, server *testenv.Postgres) {
	c := clientOf(t, open(t, server.URL(), Schema(`My "App"`), Table("it's {locks}; --")))
	lock(t, c, "nul\x00 %_'")
	for info, err := range c.List(t.Context(), "nul\x00 %") {
		if must(t, err); len(info.Holders) == 1 {
			return
		}
	}
	t.Error("the lock is not listed")
}

func fullPool(t *testing.T, server *testenv.Postgres) {
	pool := poolAt(t, server.URL()+"&pool_max_conns=4")
	for range 4 {
		conn, err := pool.Acquire(t.Context())
		must(t, err)
		defer conn.Release()
	}
	s, err := New(pool, Table("many"))
	must(t, err)
	names := make([]string, 2000)
	for i := range names {
		names[i] = fmt.Sprint(i)
	}
	g, err := clientOf(t, s).LockAll(t.Context(), names, baton.Lease(10*time.Second))
	must(t, err)
	deadline := g.Hold(names[0]).Deadline()
	testenv.Eventually(t, patience, "a renewal", func() bool { return g.Hold(names[0]).Deadline().After(deadline) })
	must(t, context.Cause(g.Context()))
	must(t, g.Unlock(t.Context()))
}

func roleSettings(t *testing.T, server *testenv.Postgres) {
	server.Query(`CREATE ROLE strict LOGIN SUPERUSER; ALTER ROLE strict SET statement_timeout = '2s'; ALTER ROLE strict SET lock_timeout = '1ms';
		ALTER ROLE strict SET idle_session_timeout = '300ms'; ALTER ROLE strict SET default_transaction_isolation = serializable;
		ALTER ROLE strict SET search_path = nowhere`)
	url := strings.Replace(server.URL(), "postgres@", "strict@", 1) + "&table=strict"
	h := lock(t, client(t, url), "held", baton.Lease(4*time.Second))
	var callers sync.WaitGroup
	for range 4 {
		c := client(t, url)
		callers.Go(func() {
			for range 3 {
				time.Sleep(500 * time.Millisecond) // the server closes the idle connections
				if err := c.Do(t.Context(), "a", func(context.Context, *baton.Hold) error { return nil }); err != nil {
					t.Error(err)
				}
			}
		})
	}
	callers.Wait()
	must(t, h.Unlock(t.Context()))
}

// The row was written by format version 1: a TTL hold with the fence 7, which ends in the year 2200.
func storedFormat(t *testing.T, server *testenv.Postgres) {
	s := open(t, server.URL(), Table("stored"))
	golden, err := os.ReadFile(filepath.Join("testdata", "v1.sql"))
	must(t, err)
	server.Query(string(golden))
	c := clientOf(t, s)
	info, err := c.Inspect(t.Context(), "report")
	if must(t, err); len(info.Holders) != 1 || info.Holders[0].Fence != 7 || info.Holders[0].Label != "nightly" || info.Holders[0].Left < 24*time.Hour {
		t.Fatalf("got %+v", info)
	}
	must(t, c.Unlock(t.Context(), "report", strings.Repeat("A", 26)))
	lock(t, c, "report")

	server.Query(`UPDATE stored SET queue = '\x` + hex.EncodeToString([]byte{formatVersion + 1}) + `', counter = counter + 1`)
	wantError(t, errorOf(c.TryLock(t.Context(), "report")), baton.ErrUnsafe)
}

// As after the server's clock has gone back.
func fenceRisesAboveADeletedCounter(t *testing.T, server *testenv.Postgres) {
	s := open(t, server.URL(), Table("ahead"))
	c := clientOf(t, s)
	must(t, lock(t, c, "a").Unlock(t.Context()))
	ahead := time.Now().Add(time.Hour).UnixMicro()
	server.Query(fmt.Sprint("UPDATE ahead SET expires = 0, counter = ", ahead))
	sweeper := s.Open(nil).(session)
	defer sweeper.Close()
	if sweeper.sweep(t.Context()); count(t, server, "SELECT count(*) FROM ahead") != 0 {
		t.Fatal("the row was not deleted")
	}
	if fence := lock(t, c, "a").Fence(); fence <= ahead {
		t.Errorf("fence %d follows %d", fence, ahead)
	}
}

func TestMoreWaitersThanAStockServerHasConnections(t *testing.T) {
	testenv.Slow(t, "makes over a hundred clients")
	server := testenv.StartPostgres(t)
	holder := client(t, server.URL())
	h := lock(t, holder, "a")
	const waiters = 60 // each would keep two
	ctx, cancel := context.WithCancel(t.Context())
	var calls sync.WaitGroup
	for i := range waiters {
		c := client(t, server.URL())
		calls.Go(func() {
			if _, err := c.Lock(ctx, "a", baton.Label(fmt.Sprint(i))); ctx.Err() == nil {
				t.Errorf("a waiter got %v", err)
			}
		})
	}
	seen := map[string]bool{} // on a starved host, some waiters lapse and join again
	testenv.Eventually(t, patience, "every waiter, and room for others", func() bool {
		info, _ := holder.Inspect(t.Context(), "a")
		for _, w := range info.Waiters {
			seen[w.Label] = true
		}
		room, _ := testenv.Query(server.URL(), "SELECT count(*) < 90 FROM pg_stat_activity WHERE datname IS NOT NULL")
		return len(seen) == waiters && room == "t"
	})
	cancel()
	calls.Wait()
	must(t, h.Unlock(t.Context()))
}

func TestURLsAsPeopleTypeThem(t *testing.T) {
	config := open(t, "postgresql://app:p@ss@db.invalid:6432/shop?keepalives=1&gssencmode=disable&schema=locks").config.ConnConfig
	if config.Password != "p@ss" || config.Host != "db.invalid" || len(config.RuntimeParams) != 1 {
		t.Errorf("got the password %q, the host %q and the settings %v", config.Password, config.Host, config.RuntimeParams)
	}
}

func TestCallerWaitsForAServerThatIsFull(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t, "max_connections=5", "superuser_reserved_connections=0")
	pool := poolAt(t, server.URL()+"&pool_max_conns=5")
	var conns []*pgxpool.Conn
	testenv.Eventually(t, patience, "every connection", func() bool {
		if conn, err := pool.Acquire(t.Context()); err == nil {
			conns = append(conns, conn)
		}
		return len(conns) == 5
	})
	time.AfterFunc(5*callTimeout/2, func() {
		for _, conn := range conns {
			conn.Release()
		}
		pool.Close()
	})
	must(t, errorOf(client(t, server.URL()).TryLock(t.Context(), "a")))
}

func TestBadInputNamesTheCauseAndHidesThePassword(t *testing.T) {
	for url, cause := range map[string]string{
		"postgres://u:s3cret@h:port/db":              "percent-encoded",
		"postgres://u:s3/cret@h/db":                  "percent-encoded",
		"postgres://u:s3cret@h/db?sslmode=sometimes": "sslmode",
		"postgres://h/db?password=s3cret&table=a$b":  "cannot name",
	} {
		if _, err := FromURL(url); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "cret") {
			t.Errorf("%s: got %v, want an error about %q", url, err, cause)
		}
	}
}
