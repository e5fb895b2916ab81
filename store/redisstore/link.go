package redisstore

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// callTimeout bounds a call on a client whose own timeout is longer, so that a
// dead connection costs only a small part of a lease.
const callTimeout = 3 * time.Second

// A link is a go-redis client on which every call takes bounded time.
type link struct {
	rdb     *redis.Client
	timeout time.Duration // of a read or a write
	limit   time.Duration // of getting a connection
	open    context.Context
	current atomic.Pointer[dialWindow]
}

type dialWindow struct {
	ctx    context.Context
	cancel context.CancelFunc // never needed: ctx ends by itself, or with open
	reuse  time.Time          // until when new calls share it
}

func (l *link) init(open context.Context, rdb *redis.Client, limit time.Duration) {
	if t := rdb.Options().ReadTimeout; t <= 0 || t > limit {
		rdb = rdb.WithTimeout(limit)
	}
	l.rdb, l.timeout, l.limit, l.open = rdb, rdb.Options().ReadTimeout, limit, open
}

// context bounds go-redis's dialling, which tries for half a minute otherwise.
// Calls share it, since a timer for each would show in their cost.
func (l *link) context(now time.Time) context.Context {
	w := l.current.Load()
	if w == nil || now.After(w.reuse) {
		w = &dialWindow{reuse: now.Add(l.limit / 4)}
		w.ctx, w.cancel = context.WithDeadline(l.open, w.reuse.Add(l.limit))
		l.current.Store(w)
	}
	return w.ctx
}
