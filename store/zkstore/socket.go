package zkstore

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/internal/times"
)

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
		return 0, errEnded // or the client's goodbye could beat abandon to the socket, and free the holds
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
