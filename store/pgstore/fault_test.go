package pgstore

import (
	"bytes"
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

// The role asks for no durability, and the server would flush its log only after ten seconds.
func TestHoldsSurviveACrashWithNoPause(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t, "wal_writer_delay=10s")
	server.Query("ALTER ROLE postgres SET synchronous_commit = off")
	holder, gone := client(t, server.URL()), client(t, server.URL())
	h := lock(t, holder, "leased", baton.Lease(time.Minute))
	ttl := lock(t, gone, "ttl", baton.TTL(time.Hour))
	server.Crash()
	must(t, gone.Close())
	server.Start()

	rival := client(t, server.URL())
	for _, name := range []string{"leased", "ttl"} {
		wantError(t, errorOf(rival.TryLock(t.Context(), name)), baton.ErrBusy)
	}
	must(t, errorOf(rival.Lock(t.Context(), "free", baton.Wait(driver.DefaultLease/2))))
	must(t, h.Unlock(t.Context()))
	must(t, rival.Unlock(t.Context(), "ttl", ttl.Token()))
	if next := lock(t, rival, "ttl"); next.Fence() <= ttl.Fence() {
		t.Errorf("fence %d follows %d", next.Fence(), ttl.Fence())
	}
}

// A deafConn is closed in place of passing on the reply to a call of baton's function. The test
// knows that call by the name under which it was prepared.
type deafConn struct {
	net.Conn
	armed  *atomic.Bool
	called atomic.Bool
	name   []byte
}

func (c *deafConn) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte("_save_v1")) && p[0] == 'P' { // Parse: its type, its length, the name
		name, _, _ := bytes.Cut(p[5:], []byte{0})
		c.name = bytes.Clone(name)
	} else {
		c.called.Store(len(c.name) > 0 && bytes.Contains(p, c.name))
	}
	return c.Conn.Write(p)
}

func (c *deafConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.called.Load() && c.armed.Swap(false) {
		_ = c.Close()
		return 0, net.ErrClosed
	}
	return n, err
}

func TestLostReplies(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	s, armed := open(t, server.URL()), new(atomic.Bool)
	s.config.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return &deafConn{Conn: conn, armed: armed}, err
	}
	c, rival := clientOf(t, s), client(t, server.URL())
	must(t, lock(t, c, "a").Unlock(t.Context()))

	armed.Store(true)
	h, err := c.TryLock(t.Context(), "a")
	must(t, err)
	if info, err := rival.Inspect(t.Context(), "a"); armed.Swap(true) || err != nil || len(info.Holders) != 1 || info.Holders[0].Fence != h.Fence() {
		t.Fatalf("got %+v, %v, want one holder after a lost reply", info, err)
	}
	if must(t, h.Unlock(t.Context())); armed.Load() {
		t.Fatal("no reply was lost")
	}
	must(t, errorOf(rival.TryLock(t.Context(), "a")))
}

// A pair is a primary and a standby that follows it through a link.
type pair struct {
	primary, standby *testenv.Postgres
	link             *testenv.Proxy
	url              string // with the standby first
}

func startPair(t *testing.T, synchronous bool) *pair {
	testenv.Slow(t, "waits out a failover")
	p := &pair{primary: testenv.StartPostgres(t)}
	p.link = testenv.StartProxy(t, p.primary.Addr)
	p.url = testenv.PostgresURL(p.primary.Addr)
	p.primary.Query(open(t, p.url).DDL())
	p.standby = testenv.StartStandby(t, p.link.Addr)
	p.url = testenv.PostgresURL(p.standby.Addr, p.primary.Addr)
	if synchronous {
		p.primary.Query("ALTER SYSTEM SET synchronous_standby_names = '*'")
		p.primary.Query("SELECT pg_reload_conf()")
		testenv.Eventually(t, patience, "a synchronous standby", func() bool { return p.primary.Query("SELECT sync_state FROM pg_stat_replication") == "sync" })
	}
	return p
}

func (p *pair) failOver() {
	p.link.Refuse()
	p.primary.Crash()
	p.standby.Promote()
}

func TestFailoverToASynchronousStandby(t *testing.T) {
	t.Parallel()
	p := startPair(t, true)
	_, err := client(t, p.standby.URL()).TryLock(t.Context(), "a")
	if wantError(t, err, baton.ErrUnavailable); !strings.Contains(err.Error(), "standby") {
		t.Errorf("got %v, want it to name the standby", err)
	}

	h := lock(t, client(t, p.url), "a", baton.Lease(time.Minute))
	p.failOver()
	rival := client(t, p.url)
	wantError(t, errorOf(rival.TryLock(t.Context(), "a")), baton.ErrBusy)
	must(t, h.Extend(t.Context(), time.Minute))
	must(t, h.Unlock(t.Context()))
	if next := lock(t, rival, "a"); next.Fence() <= h.Fence() {
		t.Errorf("fence %d follows %d", next.Fence(), h.Fence())
	}
}

func TestFailoverToAStandbyThatLags(t *testing.T) {
	t.Parallel()
	p := startPair(t, false)
	p.link.Refuse()
	h := lock(t, client(t, p.primary.URL()), "a") // which cannot reach the new primary
	p.failOver()
	if count(t, p.standby, "SELECT count(*) FROM baton_locks") != 0 {
		t.Fatal("the standby has the hold")
	}
	next := lock(t, client(t, p.url), "a")
	if h.Context().Err() == nil || next.Fence() <= h.Fence() {
		t.Errorf("fence %d holds beside, or below, fence %d", next.Fence(), h.Fence())
	}
}

func TestCancelledSynchronousCommitGrantsNothing(t *testing.T) {
	t.Parallel()
	p := startPair(t, true)
	p.primary.Query("ALTER ROLE postgres SET client_min_messages = error")
	c := client(t, p.url)
	must(t, lock(t, c, "a").Unlock(t.Context()))
	p.link.Refuse()
	result := make(chan error, 1)
	go func() { result <- errorOf(c.TryLock(t.Context(), "a")) }()
	cancels := 0
	testenv.Eventually(t, patience, "the try to end", func() bool {
		cancels += count(t, p.primary, "SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
		return len(result) > 0
	})
	if wantError(t, <-result, baton.ErrUnavailable); cancels < 2 {
		t.Errorf("%d commits were cancelled, want the request and its repetition", cancels)
	}
	p.link.Heal()
	lock(t, c, "a")
}
