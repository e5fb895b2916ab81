package zkstore

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/batonlock/baton/driver"
)

// A stock server takes 60 connections from one host (maxClientCnxns), and closes
// further ones at once. That is a full server, not an outage, so waiters wait for a
// connection. They also leave a few free: a holder may have to reconnect, and
// another process may come to release the very lock that they wait for.
const (
	// spareConnections is how many connections waiters leave free.
	spareConnections = 3
	// fullWait is how long a call that does not queue waits for a connection.
	fullWait = 8 * time.Second
	// probeWait bounds a look at whether a server is full.
	probeWait = time.Second
	// hangUpRounds is how many rounds of failed handshakes it takes to conclude that
	// servers which hang up are not just full. Room comes and goes between the two looks.
	hangUpRounds = 5
)

var errFull = errors.New("ZooKeeper closes new connections at once, as it does when this host has reached maxClientCnxns (60 by default)")

// hungUp reports whether err says that the peer accepted a connection and then closed it.
func hungUp(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "read" || op.Op == "write") {
		return !op.Timeout()
	}
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// lacksRoom reports whether the server refuses one of n more connections. One that is
// not full answers a four-letter command, even if it has no quorum or forbids the command.
func lacksRoom(ctx context.Context, dial dialFunc, addr string, n int) bool {
	ctx, cancel := context.WithTimeout(ctx, probeWait)
	defer cancel()
	var last net.Conn
	for range n {
		probe, err := dial(ctx, "tcp", addr)
		if err != nil {
			return hungUp(err)
		}
		defer probe.Close()
		last = probe
	}
	deadline, _ := ctx.Deadline()
	_ = last.SetDeadline(deadline) // a closed socket fails below
	_, err := io.WriteString(last, "srvr")
	if err == nil {
		_, err = last.Read(make([]byte, 1))
	}
	return hungUp(err)
}

// fullPause is how long to stay away from a full server for the nth time.
func fullPause(n int) time.Duration {
	longest := 250 * time.Millisecond << min(n, 4)
	return longest/2 + rand.N(longest/2)
}

// startsProbe reports whether it is time to look if the server is full. One look can miss that, as
// when the server is slow to answer, so it is repeated whenever the connection's age has doubled.
func (s *socket) startsProbe() bool {
	const soonest = 2 * time.Second
	last, age := s.probedAt.Load(), time.Since(s.dialed)
	due := last == 0 || age >= max(2*time.Duration(last), soonest)
	return due && s.probedAt.CompareAndSwap(last, max(int64(age), 1))
}

// leaveFullServer gives the claim's place and connection up if the server is nearly full, and
// the client has nothing else there. It follows an Acquire that must wait.
func (s *session) leaveFullServer(k *claim) bool {
	c := k.conn
	c.mu.Lock()
	via := c.socket
	// Most waits are short, and most hosts far from the limit. Those pay for no look.
	due := c.up && (c.wasFull || k.backoffs > 0 || time.Since(via.dialed) >= driver.Heartbeat/2)
	c.mu.Unlock()
	s.mu.Lock()
	alone := len(s.claims) == 1
	s.mu.Unlock()
	if !due || !alone || !via.startsProbe() || !lacksRoom(c.life, s.store.dialer(), via.addr, spareConnections) {
		return false
	}
	// A server that is going down also hangs up, and that must not cost a place.
	if _, _, err := c.Exists(s.store.root); err != nil || c.currentSocket() != via {
		return false
	}

	s.mu.Lock()
	if alone = len(s.claims) == 1; alone { // and no other claim can come to this conn now
		s.conns = slices.DeleteFunc(s.conns, func(p *pooled) bool { return p.conn == c })
	}
	s.mu.Unlock()
	if !alone {
		return false
	}
	_ = s.withdraw(k) // or else the node goes with its session, or adopt finds it
	c.closeSession()
	k.backoffs++
	k.awayUntil = time.Now().Add(fullPause(k.backoffs))
	return true
}
