package redisstore

import (
	"context"
	"net"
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
	runID  string // of the server, when it was last observed here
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
