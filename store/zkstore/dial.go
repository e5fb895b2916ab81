package zkstore

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"net"
	"time"

	"github.com/batonlock/baton/internal/times"
)

const redialPause = 50 * time.Millisecond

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
		r.c.update(func() { r.c.refused = true })
		select {
		case <-time.After(redialPause * time.Duration(min(rounds, 5))):
		case <-r.c.life.Done():
		}
	}
	r.tried++
	r.next = (r.next + 1) % len(r.servers)
	return r.servers[r.next], r.c.ended()
}

// dial fails once the conn has ended, so that the client cannot go on to a new
// session and send it the requests of the old one.
func (c *conn) dial(network, addr string, _ time.Duration) (net.Conn, error) {
	start, patience := time.Now(), min(c.patience(), connectWait)
	ctx, cancel := context.WithTimeout(c.life, patience)
	defer cancel()
	dial := new(net.Dialer).DialContext
	if c.store.tls != nil {
		dial = (&tls.Dialer{Config: c.store.tls}).DialContext
	}
	raw, err := dial(ctx, network, addr)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && c.ended() {
		_ = raw.Close()
		err = errEnded
	}
	if err != nil {
		c.trouble = err
		return nil, err
	}
	c.socket = &socket{Conn: raw, c: c, in: bufio.NewReaderSize(raw, 16<<10), dialed: start, patience: patience}
	return c.socket, nil
}

// A socket bounds the handshake, and reads from it the negotiated timeout, which
// the client keeps to itself.
type socket struct {
	net.Conn
	c        *conn
	in       *bufio.Reader
	dialed   time.Time
	patience time.Duration
	timeout  time.Duration
	greeted  bool
}

func (s *socket) Read(p []byte) (int, error) {
	if !s.greeted {
		_ = s.SetReadDeadline(time.Now().Add(s.patience)) // a closed socket fails below
		head, err := s.in.Peek(12)                        // length, protocol version, timeout
		if err == nil && binary.BigEndian.Uint32(head) > 256 {
			err = errNotZooKeeper
		}
		if err != nil {
			s.c.update(func() { s.c.trouble = fmt.Errorf("handshake with %s: %w", s.RemoteAddr(), err) })
			return 0, err
		}
		s.greeted, s.timeout = true, times.OfMillis(int64(binary.BigEndian.Uint32(head[8:])))
	}
	return s.in.Read(p)
}

type silence struct{}

func (silence) Printf(string, ...any) {}
