package zkstore

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/batonlock/baton/internal/storeurl"
)

const (
	redialPause = 50 * time.Millisecond
	rewatchWait = 200 * time.Millisecond
)

// A hostProvider offers the servers in turn. Unlike the client's own, it leaves
// names to be resolved at each dial, and does not rest for a second each round.
type hostProvider struct {
	c       *conn
	servers []string
	next    int
	tried   int // since the last success
}

func (r *hostProvider) Init(servers []string) error { r.servers = servers; return nil }
func (r *hostProvider) Len() int                    { return len(r.servers) }
func (r *hostProvider) Connected()                  { r.tried = 0 }

// Next reports a new round only once the conn has ended, since only then does go-zookeeper
// check whether it has been closed.
func (r *hostProvider) Next() (server string, newRound bool) {
	if rounds := r.tried / len(r.servers); rounds > 0 && r.tried%len(r.servers) == 0 {
		r.c.roundFailed(rounds)
	}
	r.tried++
	r.next = (r.next + 1) % len(r.servers)
	return r.servers[r.next], r.c.ended()
}

// roundFailed judges why every server has failed for the nth time, and pauses.
func (c *conn) roundFailed(n int) {
	c.mu.Lock()
	suspects, full, fresh := c.hungUp, c.full, c.touched.IsZero()
	c.hungUp = nil
	c.mu.Unlock()
	// The probe has no TLS: a TLS port with room stays silent, and a full one hangs up.
	isFull := func(addr string) bool { return full || lacksRoom(c.life, new(net.Dialer).DialContext, addr, 1) }
	full = fresh && slices.ContainsFunc(suspects, isFull)
	c.update(func() {
		c.full, c.wasFull = full, c.wasFull || full
		c.refused = !full && (len(suspects) == 0 || n >= hangUpRounds)
	})

	c.sleep(redialPause*time.Duration(min(n, 5)), nil)
	if full {
		c.heard.record()
		c.sleep(fullPause(n), c.urgent)
	}
}

func (c *conn) sleep(d time.Duration, wake <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-wake:
	case <-c.life.Done():
	}
}

type dialFunc func(ctx context.Context, network, addr string) (net.Conn, error)

func (s *Store) dialer() dialFunc {
	if s.tls != nil {
		return (&tls.Dialer{Config: s.tls}).DialContext
	}
	return new(net.Dialer).DialContext
}

// failed records why a dial or a handshake failed. It needs c.mu.
func (c *conn) failed(addr string, err error) {
	if remedy := storeurl.TLSRemedy(err); remedy != "" {
		err = fmt.Errorf("%w: %s", err, remedy)
	}
	if c.downReason = err; hungUp(err) {
		c.hungUp = append(c.hungUp, addr)
	}
}

// dial fails once the conn has ended, so that the client cannot go on to a new
// session and send it the requests of the old one.
func (c *conn) dial(network, addr string, _ time.Duration) (net.Conn, error) {
	start, patience := time.Now(), min(c.failoverTimeout(), connectWait)
	ctx, cancel := context.WithTimeout(c.life, patience)
	defer cancel()
	raw, err := c.store.dialer()(ctx, network, addr)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && c.ended() {
		_ = raw.Close()
		err = errEnded
	}
	if err != nil {
		c.failed(addr, err)
		return nil, err
	}
	c.socket = &socket{Conn: raw, c: c, addr: addr, in: bufio.NewReaderSize(raw, 16<<10), dialed: start, patience: patience}
	if c.hasWatched {
		c.socket.rewatched = make(chan struct{}, 1)
	}
	return c.socket, nil
}

type discardLogger struct{}

func (discardLogger) Printf(string, ...any) {}
