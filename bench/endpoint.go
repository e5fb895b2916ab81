package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// endpoint is a deployment's addresses, and a count of the round trips that its clients make.
type endpoint struct {
	addrs      []string
	direct     map[string]string // see deployment
	scratch    string            // a directory
	mutex      sync.Mutex        // for the contender that needs no server
	roundTrips atomic.Int64
}

// goRedis returns a client for one primary or a Cluster.
func (e *endpoint) goRedis() redis.UniversalClient {
	if e.direct != nil {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: e.addrs, Dialer: e.dial})
	}
	return e.goRedisEach()[0]
}

// goRedisEach returns a client for each server, on go-redis's default settings.
func (e *endpoint) goRedisEach() []*redis.Client {
	var pools []*redis.Client
	for _, addr := range e.addrs {
		pools = append(pools, redis.NewClient(&redis.Options{Addr: addr, Dialer: e.dial}))
	}
	return pools
}

func closeAll[Pool io.Closer](pools []Pool) error {
	var errs []error
	for _, rdb := range pools {
		errs = append(errs, rdb.Close())
	}
	return errors.Join(errs...)
}

func (e *endpoint) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, cmp.Or(e.direct[addr], addr))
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
