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
)

const (
	// redirectFor is how long an operation follows a slot that is moving.
	redirectFor = 2 * time.Second
	// stragglerWait is the least time that renewals on one node wait for those on
	// another. The client sends the unanswered ones again, on their own.
	stragglerWait = 50 * time.Millisecond
)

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
		rdb, err = interruptible(ctx, func() (*redis.Client, error) { return cluster.MasterForKey(ctx, key) })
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
	if o.kind == renew {
		return n.extensions.submit(ctx, o)
	}
	return n.requests.submit(ctx, o)
}

// follow returns the error of an operation that has been sent, after sending it
// again as often as that can help.
func (s *session) follow(ctx context.Context, o *op) error {
	if o.err != nil {
		for start := time.Now(); o.err != nil && s.again(ctx, o.err, start); {
			if err := s.submit(ctx, o); err != nil {
				return err
			}
		}
	}
	return cmp.Or(o.err, o.failure())
}

// doAll runs renewals or a probe, and returns their results. They do not queue
// behind other calls, and a node that hangs does not hold up the rest.
func (s *session) doAll(ctx context.Context, ops []*op, start time.Time) []result {
	results := make([]result, len(ops))
	byNode := map[*node][]int{}
	for i, o := range ops {
		n, err := s.nodeFor(ctx, o.lock)
		if results[i].err = err; err == nil {
			results[i].err = errUnanswered
			byNode[n] = append(byNode[n], i)
		}
	}
	answered := make(chan []int, len(byNode))
	for n, indices := range byNode {
		go func() {
			s.settle(ctx, n, ops, indices, start)
			answered <- indices
		}()
	}
	var stragglers <-chan time.Time
	for range byNode {
		select {
		case indices := <-answered:
			for _, i := range indices {
				results[i] = ops[i].result
			}
			if stragglers == nil && len(byNode) > 1 && ops[indices[0]].err == nil {
				stragglers = time.After(max(stragglerWait, time.Since(start)))
			}
		case <-stragglers:
			return results
		case <-ctx.Done():
			for i := range results {
				if errors.Is(results[i].err, errUnanswered) {
					results[i].err = driver.Unavailable(ctx.Err())
				}
			}
			return results
		}
	}
	return results
}

var errUnanswered = driver.Unavailable(errors.New("its Redis node has not answered"))

// settle sends the indexed operations to n, and follows those that it redirects.
func (s *session) settle(ctx context.Context, n *node, ops []*op, indices []int, start time.Time) {
	batch := make([]*op, len(indices))
	for j, i := range indices {
		batch[j] = ops[i]
	}
	n.send(batch, false)
	var failed []*op
	for _, o := range batch {
		if o.err != nil {
			failed = append(failed, o)
		}
	}
	if len(failed) == 0 || !s.again(ctx, failed[0].err, start) {
		return
	}
	retries := make([]*op, len(failed))
	for i, o := range failed {
		retry := *o
		retries[i] = &retry
	}
	for i, res := range s.doAll(ctx, retries, start) {
		failed[i].result = res
	}
}

// interruptible runs f, but does not wait for it beyond ctx: go-redis does not
// notice a cancellation during I/O.
func interruptible[T any](ctx context.Context, f func() (T, error)) (T, error) {
	var value, zero T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = f()
	}()
	select {
	case <-done:
		return value, err
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}
