package redisstore

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/internal/groupcommit"
)

const (
	// callTimeout bounds a dial or a round trip, so that a dead connection costs only a small
	// part of a lease.
	callTimeout = 3 * time.Second
	maxDials    = 16
)

// A conn is one connection of baton's own, as a go-redis client that can make no other. So
// what was observed on it holds for all that is sent on it, WAIT included.
type conn struct {
	*redis.Client
	socket *socket
	run    string // of the server, when it was last observed here
}

// A socket leaves deadlines to conn.do, and shows when go-redis has given it up.
type socket struct {
	net.Conn
	closed atomic.Bool
}

func (s *socket) SetDeadline(time.Time) error      { return nil }
func (s *socket) SetReadDeadline(time.Time) error  { return nil }
func (s *socket) SetWriteDeadline(time.Time) error { return nil }

func (s *socket) Close() error {
	s.closed.Store(true)
	return s.Conn.Close()
}

// dial connects as the program's client would, which under Sentinel is to the present primary.
func dial(ctx context.Context, o *redis.Options) (*conn, error) {
	raw, err := o.Dialer(ctx, o.Network, o.Addr)
	if err != nil {
		return nil, err
	}
	s := &socket{Conn: raw}
	return &conn{socket: s, Client: redis.NewClient(&redis.Options{
		Addr: o.Addr, DB: o.DB, ClientName: o.ClientName, OnConnect: o.OnConnect,
		Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword,
		CredentialsProvider: o.CredentialsProvider, CredentialsProviderContext: o.CredentialsProviderContext,
		StreamingCredentialsProvider: o.StreamingCredentialsProvider,

		Dialer:   func(context.Context, string, string) (net.Conn, error) { return s, nil },
		Protocol: 2, PoolSize: 1, PipelinePoolSize: -1, ConnMaxIdleTime: -1, ReadTimeout: -2, WriteTimeout: -2,
		// Only the baton client resends, since it must know that an outcome was in doubt.
		MaxRetries: -1, DisableIdentity: true, MaintNotificationsConfig: noMaintenance(),
	})}, nil
}

// do sends the commands in one round trip, on the caller's goroutine. Each gets its own error.
func (c *conn) do(ctx context.Context, timeout time.Duration, cmds ...redis.Cmder) {
	_ = c.socket.Conn.SetDeadline(time.Now().Add(timeout)) // a closed socket fails below
	if ctx.Done() != nil {
		stop := context.AfterFunc(ctx, func() { _ = c.socket.Conn.SetDeadline(time.Now().Add(groupcommit.Linger)) })
		defer func() {
			if !stop() {
				_ = c.socket.Close() // the new deadline could still hit its next user
			}
		}()
	}
	if len(cmds) == 1 {
		_ = c.Process(context.Background(), cmds[0])
		return
	}
	pipe := c.Pipeline()
	_ = pipe.BatchProcess(context.Background(), cmds...)
	_, _ = pipe.Exec(context.Background())
}

func (c *conn) close() { _, _ = c.Close(), c.socket.Close() }

// A pool has a node's connections. Group commit bounds how many are in use.
type pool struct {
	connect func() (*conn, error)
	dials   chan struct{} // has an element for each connect under way

	mu     sync.Mutex
	idle   []*conn
	all    []*conn
	closed bool
}

// get never fails after it has sent a request for a lock.
func (p *pool) get(ctx context.Context) (*conn, error) {
	if c := p.takeIdle(); c != nil {
		return c, nil
	}
	select {
	case p.dials <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	// A caller that gives up leaves the connection to the next, or hasty callers would never get one.
	type result struct {
		*conn
		err error
	}
	done := make(chan result)
	go func() {
		c, err := p.connect()
		if <-p.dials; err == nil {
			p.mu.Lock()
			p.all = append(p.all, c)
			p.mu.Unlock()
		}
		select {
		case done <- result{c, err}:
		case <-ctx.Done():
			if err == nil {
				p.put(c)
			}
		}
	}()
	select {
	case r := <-done:
		return r.conn, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *pool) takeIdle() (c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		c, p.idle = p.idle[last], p.idle[:last]
	}
	return c
}

func (p *pool) put(c *conn) {
	p.mu.Lock()
	keep := !p.closed && !c.socket.closed.Load()
	if keep {
		p.idle = append(p.idle, c)
	} else {
		p.all = slices.DeleteFunc(p.all, func(other *conn) bool { return other == c })
	}
	p.mu.Unlock()
	if !keep {
		c.close()
	}
}

// closeIdle closes the connections that are not in use, but for the latest few.
func (p *pool) closeIdle(keep int) {
	p.mu.Lock()
	cut := max(len(p.idle)-keep, 0)
	idle := slices.Clone(p.idle[:cut])
	p.idle = slices.Delete(p.idle, 0, cut)
	p.mu.Unlock()
	for _, c := range idle {
		_ = c.socket.Close()
		p.put(c)
	}
}

// interrupt ends the requests on every connection but one, which may be nil.
func (p *pool) interrupt(but *conn) {
	p.mu.Lock()
	all := slices.Clone(p.all)
	p.closed = p.closed || but == nil
	p.mu.Unlock()
	for _, c := range all {
		if c != but {
			_ = c.socket.Close()
		}
	}
	p.closeIdle(0)
}
