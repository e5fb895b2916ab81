package redisstore

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/detach"
	"github.com/batonlock/baton/internal/groupcommit"
)

// redirectFor is how long an operation follows a slot that is moving.
const redirectFor = 2 * time.Second

// errResend marks an operation that must be sent again, this time with WAIT.
var errResend = driver.Unavailable(errors.New("no replica was asked to acknowledge"))

// A router finds the node that serves a key.
type router struct {
	only *node // outside a Cluster

	mapped  atomic.Bool // the Cluster's slots are known, so a look-up does no I/O
	nodesMu sync.RWMutex
	nodes   map[*redis.Client]*node
}

func (s *session) nodeFor(ctx context.Context, lockKey []byte) (*node, error) {
	if s.only != nil {
		return s.only, nil
	}
	cluster, key := s.rdb.(*redis.ClusterClient), string(lockKey)
	var rdb *redis.Client
	var err error
	if s.mapped.Load() {
		rdb, err = cluster.MasterForKey(ctx, key)
	} else {
		rdb, err = detach.Call(ctx, readLimit, func() (*redis.Client, error) { return cluster.MasterForKey(ctx, key) })
	}
	if err != nil {
		return nil, driver.Unavailable(err)
	}
	s.nodesMu.RLock()
	n := s.nodes[rdb]
	s.nodesMu.RUnlock()
	if n != nil {
		return n, nil
	}

	s.nodesMu.Lock()
	defer s.nodesMu.Unlock()
	if s.nodes == nil {
		s.nodes = map[*redis.Client]*node{}
		s.mapped.Store(true)
	}
	if s.nodes[rdb] == nil {
		s.nodes[rdb] = newNode(s, rdb)
	}
	return s.nodes[rdb], nil
}

// tagsInUse returns the tag of one slot on each node that has been used.
func (s *session) tagsInUse() []string {
	if s.only != nil {
		return []string{""}
	}
	s.nodesMu.RLock()
	defer s.nodesMu.RUnlock()
	var tags []string
	for _, n := range s.nodes {
		if tag := n.lastTag.Load(); tag != nil {
			tags = append(tags, *tag)
		}
	}
	return tags
}

// again reports whether to send an operation that has failed with err once
// more, after a pause if it needs one. A slot that is being moved may have some
// of a lock's keys on each side, so ASK is waited out rather than followed.
func (s *session) again(ctx context.Context, err error, start time.Time) bool {
	if errors.Is(err, errResend) {
		return true
	}
	cluster, ok := s.rdb.(*redis.ClusterClient)
	if !ok || !errors.Is(err, driver.ErrUnavailable) || ctx.Err() != nil {
		return false
	}
	cluster.ReloadState(s.open)
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	if !moved && !asked && !redis.IsTryAgainError(err) || time.Since(start) > redirectFor {
		return false
	}
	select {
	case <-ctx.Done():
		return false
	case <-time.After(2*time.Millisecond + time.Since(start)/8):
		return true
	}
}

// do runs one operation, sharing a call with others when the node is busy.
// After an error, o must not be read.
func (s *session) do(ctx context.Context, o *op) error {
	if err := s.submit(ctx, o); err != nil {
		return err
	}
	return s.follow(ctx, o)
}

func (s *session) submit(ctx context.Context, o *op) error {
	n, err := s.nodeFor(ctx, o.lock)
	if err != nil {
		return err
	}
	return n.batcher(o).Do(ctx, o)
}

// doTogether is do for count operations, of which those on one node share its next
// calls. done gets each result in order, and must not keep the operation.
func (s *session) doTogether(ctx context.Context, count int, newOp func(i int) (*op, error), done func(i int, o *op, err error)) {
	type member struct {
		op      *op
		err     error
		batcher *batcher // nil once it is submitted, or if it cannot be
		ticket  groupcommit.Ticket[*op]
	}
	members := make([]member, count)
	for i := range members {
		m := &members[i]
		var n *node
		if m.op, m.err = newOp(i); m.err == nil {
			n, m.err = s.nodeFor(ctx, m.op.lock)
		}
		if m.err == nil {
			m.batcher = n.batcher(m.op)
		}
	}
	ops := make([]*op, 0, count)
	for i := range members {
		b := members[i].batcher
		if b == nil {
			continue
		}
		ops = ops[:0]
		for _, m := range members[i:] {
			if m.batcher == b {
				ops = append(ops, m.op)
			}
		}
		for j, tickets := i, b.Submit(ops); len(tickets) > 0; j++ {
			if m := &members[j]; m.batcher == b {
				m.batcher, m.ticket, tickets = nil, tickets[0], tickets[1:]
			}
		}
	}
	for i, m := range members {
		if m.err == nil {
			m.err = m.ticket.Wait(ctx)
		}
		if m.err == nil {
			m.err = s.follow(ctx, m.op)
		}
		if done(i, m.op, m.err); m.err == nil {
			spareOps.Put(m.op)
		}
	}
}

// follow returns the error of an operation that has been sent, after sending it
// again as often as that can help.
func (s *session) follow(ctx context.Context, o *op) error {
	if o.err != nil {
		for start := time.Now(); o.err != nil && s.again(ctx, o.err, start); {
			if err := s.submit(ctx, o); errors.Is(err, driver.ErrNotSent) {
				return driver.Unavailable(ctx.Err()) // it was sent the first time
			} else if err != nil {
				return err
			}
		}
	}
	return cmp.Or(o.err, o.failure())
}
