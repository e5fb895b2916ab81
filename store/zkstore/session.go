package zkstore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/detach"
)

const (
	// callWait bounds a call whose context does not.
	callWait = 5 * time.Second
	// closeWait is how long Close lets a sweep go on.
	closeWait = 250 * time.Millisecond
)

// A session is one client's conns, and the claims that have leased nodes there.
// A timed node needs no session, and is found by its id.
type session struct {
	store    *Store
	listener driver.Listener

	mu      sync.Mutex // guards the rest, and what lines and claims say it does
	closed  bool
	conns   []*pooled
	claims  map[string]*claim // by id
	lines   map[string]*line  // by name
	tidying bool
	sweeper sweeper
}

func newSession(store *Store, l driver.Listener) *session {
	return &session{
		store: store, listener: l,
		sweeper: sweeper{due: time.Now().Add(sweepEvery)},
		claims:  map[string]*claim{}, lines: map[string]*line{},
	}
}

// call bounds op. One that is given up on runs to its end, and keeps track of what it did.
func call[T any](ctx context.Context, s *session, op func() (T, error)) (T, error) {
	result, err := detach.Call(ctx, callWait, op)
	if err != nil && errors.Is(err, ctx.Err()) {
		return result, err
	}
	return result, s.store.classify(err)
}

// synced returns the conn of k, or any if k is nil or has none, after a sync.
func (s *session) synced(k *claim) (c *conn, now reading, err error) {
	if k != nil && k.conn != nil && !k.conn.ended() {
		c = k.conn
	} else if c, err = s.connFor(0); err != nil {
		return nil, now, err
	}
	now, err = c.sync()
	return c, now, err
}

// together runs a few of the jobs at a time, and waits for all.
func together(jobs []func()) {
	var running sync.WaitGroup
	slots := make(chan struct{}, 16)
	for _, job := range jobs {
		slots <- struct{}{}
		running.Go(func() {
			job()
			<-slots
		})
	}
	running.Wait()
}

// Close ends the ZooKeeper sessions that have no holds, and lets the others expire.
func (s *session) Close() error {
	s.mu.Lock()
	s.closed = true
	conns, sweep, holding := s.conns, s.sweeper.done, map[*conn]bool{}
	s.conns = nil
	for _, k := range s.claims {
		if k.held && !k.doomed {
			holding[k.conn] = true
		}
		k.doomed = k.doomed || !k.held // no grant can follow
	}
	s.mu.Unlock()

	if sweep != nil {
		select {
		case <-sweep:
		case <-time.After(closeWait):
		}
	}
	var ends []func()
	for _, c := range conns {
		if holding[c.conn] {
			c.drop()
		} else {
			ends = append(ends, c.finish)
		}
	}
	together(ends)
	return nil
}
