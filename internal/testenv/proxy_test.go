package testenv

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

func dial(t *testing.T, p *Proxy) net.Conn {
	conn, err := net.Dial("tcp", p.Addr)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func startEcho(t *testing.T) *Proxy {
	listener, err := net.Listen("tcp", loopbackAddr(0))
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return StartProxy(t, listener.Addr().String())
}

func readByte(conn net.Conn, timeout time.Duration) error {
	_ = conn.SetReadDeadline(time.Now().Add(timeout))
	_, err := conn.Read(make([]byte, 1))
	return err
}

func mustEcho(t *testing.T, conn net.Conn) {
	t.Helper()
	fmt.Fprint(conn, "x")
	must(t, readByte(conn, startTimeout))
}

func TestBlackholeSilencesOldAndNewConnections(t *testing.T) {
	t.Parallel()
	p := startEcho(t)
	old := dial(t, p)
	mustEcho(t, old)
	p.Blackhole()
	conns := []net.Conn{old, dial(t, p)}
	for _, conn := range conns {
		fmt.Fprint(conn, "x")
		if err := readByte(conn, 200*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("read in a blackhole: %v", err)
		}
	}
	p.Heal()
	for _, conn := range conns {
		must(t, readByte(conn, startTimeout))
	}
}

func TestRefuseResetsAndRefuses(t *testing.T) {
	t.Parallel()
	p := startEcho(t)
	conn := dial(t, p)
	mustEcho(t, conn)
	p.Refuse()
	if err := readByte(conn, startTimeout); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("read: %v, want a reset", err)
	}
	Eventually(t, startTimeout, "a refused connection", func() bool {
		conn, err := net.Dial("tcp", p.Addr)
		if err == nil {
			conn.Close()
		}
		return errors.Is(err, syscall.ECONNREFUSED)
	})
	p.Heal()
	conn = dial(t, p)
	mustEcho(t, conn)
}

func TestLatencyOverlaps(t *testing.T) {
	t.Parallel()
	const latency, sends = 200 * time.Millisecond, 50
	p := StartProxy(t, StartRedis(t).Addr)
	p.SetLatency(latency)
	conn := dial(t, p)
	start := time.Now()
	fmt.Fprint(conn, strings.Repeat("*1\r\n$4\r\nPING\r\n", sends))
	replies := bufio.NewReader(conn)
	for range sends {
		_, err := readValue(replies, nil)
		must(t, err)
	}
	if took := time.Since(start); took < 2*latency || took > sends*latency/2 {
		t.Errorf("%d pipelined requests took %v at %v each way", sends, took, latency)
	}
	if got := p.Requests(); got != sends {
		t.Errorf("counted %d requests, want %d", got, sends)
	}
}

func TestOneShotFaults(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		arm     func(*Proxy, Match) *Fault
		wantErr error
		runs    int64
	}{
		"drop":      {(*Proxy).DropReply, syscall.ECONNRESET, 1},
		"swallow":   {(*Proxy).SwallowReply, os.ErrDeadlineExceeded, 1},
		"duplicate": {(*Proxy).DuplicateRequest, nil, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := StartProxy(t, StartRedis(t).Addr)
			c := connect(t, p.Addr, 2) // in RESP3, go-redis peeks first and then reports a reset as EOF
			fault := tc.arm(p, Containing("incr", "counter"))
			must(t, c.Incr(t.Context(), "other").Err())
			if fault.Fired() {
				t.Error("fired on a request that does not match")
			}
			if n, err := c.Incr(t.Context(), "counter").Result(); !errors.Is(err, tc.wantErr) || (err == nil && n != tc.runs) {
				t.Errorf("INCR = %d, %v; want error %v", n, err, tc.wantErr)
			}
			if reply := string(fault.Reply()); reply != ":1\r\n" {
				t.Errorf("the server answered %q", reply)
			}
			if n, err := c.Incr(t.Context(), "counter").Result(); n != tc.runs+1 {
				t.Errorf("next INCR = %d, %v; want %d", n, err, tc.runs+1)
			}
		})
	}
}

func TestHeldRequestOutlivesItsClient(t *testing.T) {
	t.Parallel()
	r := StartRedis(t)
	p := StartProxy(t, r.Addr)
	c := connect(t, p.Addr, 3)
	fault := p.HoldRequest(Containing("late"))
	if c.Set(t.Context(), "late", 1, 0).Err() == nil {
		t.Fatal("a held request was answered")
	}
	fault.Wait()
	c.Close()
	p.Reset()
	if r.Client().Exists(t.Context(), "late").Val() != 0 {
		t.Fatal("a held request reached the server")
	}
	fault.Deliver()
	must(t, r.Client().Get(t.Context(), "late").Err())
}

func TestPubSubFaults(t *testing.T) {
	t.Parallel()
	for _, protocol := range []int{2, 3} {
		t.Run(fmt.Sprint("RESP", protocol), func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), startTimeout)
			defer cancel()
			r := StartRedis(t)
			p := StartProxy(t, r.Addr)
			c := connect(t, p.Addr, protocol)

			p.RefuseSubscribe(true)
			refused := c.SSubscribe(ctx, "news")
			if _, err := refused.Receive(ctx); err == nil || !strings.Contains(err.Error(), "unknown command") {
				t.Errorf("SSUBSCRIBE: %v", err)
			}
			refused.Close()
			p.RefuseSubscribe(false)

			p.SwallowMessages(true)
			sub := c.Subscribe(ctx, "news")
			defer sub.Close()
			expect := func(want string) {
				t.Helper()
				if got, err := sub.Receive(ctx); fmt.Sprint(got) != want {
					t.Fatalf("received %v, %v; want %s", got, err, want)
				}
			}
			expect("subscribe: news")
			must(t, r.Client().Publish(ctx, "news", "lost").Err())
			must(t, sub.Ping(ctx, "barrier"))
			expect("Pong<barrier>")
			p.SwallowMessages(false)
			must(t, r.Client().Publish(ctx, "news", "kept").Err())
			expect("Message<news: kept>")
		})
	}
}

func TestSilenceOutlastsHealAndSparesNewConnections(t *testing.T) {
	t.Parallel()
	p := startEcho(t)
	echo := func(conn net.Conn, timeout time.Duration) error {
		_, err := conn.Write([]byte("x"))
		must(t, err)
		return readByte(conn, timeout)
	}
	old := dial(t, p)
	must(t, echo(old, startTimeout))
	p.Silence()
	p.Heal()
	must(t, echo(dial(t, p), startTimeout))
	if err := echo(old, 200*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v, want silence", err)
	}
}

func TestRedirectMovesOnlyNewConnections(t *testing.T) {
	t.Parallel()
	first, second := StartRedis(t), StartRedis(t)
	p := StartProxy(t, first.Addr)
	old := connect(t, p.Addr, 3)
	must(t, old.Set(t.Context(), "k", 1, 0).Err())
	p.Redirect(second.Addr)
	must(t, old.Get(t.Context(), "k").Err())
	must(t, connect(t, p.Addr, 3).Set(t.Context(), "new", 1, 0).Err())
	must(t, second.Client().Get(t.Context(), "new").Err())
}
