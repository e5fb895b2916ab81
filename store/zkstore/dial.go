package zkstore

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/internal/storeurl"
	"github.com/batonlock/baton/internal/times"
)

const (
	redialPause = 50 * time.Millisecond
	rewatchWait = 200 * time.Millisecond
)

// A rotation offers the servers in turn. Unlike the client's own, it leaves
// names to be resolved at each dial, and does not rest for a second each round.
type rotation struct {
	c       *conn
	servers []string
	next    int
	tried   int // since the last success
}

func (r *rotation) Init(servers []string) error { r.servers = servers; return nil }
func (r *rotation) Len() int                    { return len(r.servers) }
func (r *rotation) Connected()                  { r.tried = 0 }

// Next reports a new round only to end the client, which looks for its closing
// nowhere else.
func (r *rotation) Next() (server string, newRound bool) {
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
	// The look is in plain text, for which a TLS port that has room waits in silence.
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
	if c.trouble = err; hungUp(err) {
		c.hungUp = append(c.hungUp, addr)
	}
}

// dial fails once the conn has ended, so that the client cannot go on to a new
// session and send it the requests of the old one.
func (c *conn) dial(network, addr string, _ time.Duration) (net.Conn, error) {
	start, patience := time.Now(), min(c.patience(), connectWait)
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

// A socket bounds the handshake, and reads from it the negotiated timeout, which
// the client keeps to itself.
type socket struct {
	net.Conn
	c        *conn
	addr     string
	in       *bufio.Reader
	dialed   time.Time
	patience time.Duration
	timeout  time.Duration
	greeted  bool
	probedAt atomic.Int64 // its age when a waiter last looked whether the server is full

	rewatched chan struct{} // tells that the client has sent its watches again; nil if it can have none
	asked     atomic.Bool   // it has sent another request
	awaited   bool
}

// The opcodes that the client sends by itself after a handshake.
const opSetAuth, opSetWatches = 100, 101

// Write gets one request at a time: its length, its id, its opcode and the rest.
func (s *socket) Write(p []byte) (int, error) {
	if s.c.ended() {
		return 0, errEnded // or the client's goodbye could beat drop to the socket, and free the holds
	}
	if s.greeted && s.rewatched != nil && len(p) >= 12 {
		switch binary.BigEndian.Uint32(p[8:]) {
		case opSetAuth:
		case opSetWatches:
			select {
			case s.rewatched <- struct{}{}:
			default:
			}
		default:
			s.asked.Store(true)
		}
	}
	n, err := s.Conn.Write(p)
	if s.c.writes.notice(p); err != nil && !s.greeted {
		s.handshakeFailed(err)
	}
	return n, err
}

func (s *socket) handshakeFailed(err error) {
	s.c.update(func() { s.c.failed(s.addr, fmt.Errorf("handshake with %s: %w", s.RemoteAddr(), err)) })
}

// awaitWatches holds back the first reply after a reconnection until the client has
// sent its watches again, if it has any left. go-zookeeper 1.0.4 reads its last zxid
// for those while a reply may write it, which is a data race.
func (s *socket) awaitWatches() {
	if s.awaited || !s.asked.Load() {
		return
	}
	s.awaited = true
	select {
	case <-s.rewatched:
	case <-time.After(rewatchWait):
	}
}

func (s *socket) Read(p []byte) (int, error) {
	if !s.greeted {
		_ = s.SetReadDeadline(time.Now().Add(s.patience)) // a closed socket fails below
		head, err := s.in.Peek(12)                        // length, protocol version, timeout
		if err == nil && binary.BigEndian.Uint32(head) > 256 {
			err = errNotZooKeeper
		}
		if err != nil {
			s.handshakeFailed(err)
			return 0, err
		}
		s.greeted, s.timeout = true, times.OfMillis(int64(binary.BigEndian.Uint32(head[8:])))
	}
	defer s.awaitWatches()
	n, err := s.in.Read(p)
	if n > 0 {
		s.c.heard.record()
	}
	return n, err
}

type silence struct{}

func (silence) Printf(string, ...any) {}
