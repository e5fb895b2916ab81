package main

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// endpoint is a deployment's addresses, and a count of the round trips that its clients make.
type endpoint struct {
	addrs      []string
	roundTrips atomic.Int64
}

// goRedis returns a client on go-redis's default settings.
func (e *endpoint) goRedis() *redis.Client {
	return redis.NewClient(&redis.Options{Addr: e.addrs[0], Dialer: e.dial})
}

func (e *endpoint) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &countedConn{TCPConn: conn.(*net.TCPConn), roundTrips: &e.roundTrips}, nil
}

// countedConn counts a round trip for each write that follows a read, so a pipeline is one and a push is none.
type countedConn struct {
	*net.TCPConn
	roundTrips    *atomic.Int64
	awaitingReply atomic.Bool
}

func (c *countedConn) Write(b []byte) (int, error) {
	if !c.awaitingReply.Swap(true) {
		c.roundTrips.Add(1)
	}
	return c.TCPConn.Write(b)
}

func (c *countedConn) Read(b []byte) (int, error) {
	n, err := c.TCPConn.Read(b)
	if n > 0 {
		c.awaitingReply.Store(false)
	}
	return n, err
}
