package zkstore

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// namesAtOnce is how many names one step of List reads.
const namesAtOnce = 64

func (s *session) Inspect(ctx context.Context, name string) (driver.Queue, error) {
	queues, err := s.inspect(ctx, []string{name})
	if err != nil {
		return driver.Queue{}, err
	}
	return queues[0], nil
}

func (s *session) inspect(ctx context.Context, names []string) ([]driver.Queue, error) {
	return call(ctx, s, s.limits.arrivals, func() ([]driver.Queue, error) {
		c, now, err := s.synced(nil)
		if err != nil {
			return nil, err
		}
		queues, errs, jobs := make([]driver.Queue, len(names)), make([]error, len(names)), make([]func(), len(names))
		for i, name := range names {
			jobs[i] = func() { queues[i], errs[i] = c.inspect(name, now) }
		}
		runParallel(jobs)
		if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
			return nil, errs[i]
		}
		return queues, nil
	})
}

// inspect also removes the nodes that have expired.
func (c *conn) inspect(name string, now clockReading) (driver.Queue, error) {
	dir := c.store.dir(name)
	read := map[node]*nodeData{}
	// A node that has gone may have been replaced, so list again. Only the claims
	// of the first listing count, or a busy queue would never settle.
	last := int64(-1)
	return retryRaces(func() (driver.Queue, error) {
		nodes, err := c.queue(dir)
		if err != nil || len(nodes) == 0 {
			return driver.Queue{Name: name}, err
		}
		if last < 0 {
			last = nodes[len(nodes)-1].seq
		}
		nodes = ahead(nodes, node{seq: last + 1})
		var changed error
		var items []*nodeData
		for _, n := range nodes {
			it, ok := read[n]
			if !ok {
				if it, err = c.readLive(dir, n, now); raced(err) {
					changed = err
					continue
				} else if err != nil {
					return driver.Queue{}, err
				}
				read[n] = it
			}
			if it != nil {
				items = append(items, it)
			}
		}
		return describe(name, items, now.ms), changed
	})
}

// describe makes one entry of each claim's nodes, which are in order.
func describe(name string, items []*nodeData, now int64) driver.Queue {
	q := driver.Queue{Name: name}
	var nodes []node
	for len(items) > 0 {
		first := items[0]
		e := driver.Entry{
			Claim: driver.Claim{
				Name: name, ID: first.id, Mode: first.mode, Permits: first.permits, Limit: first.limit,
				Owner: driver.Owner{Host: first.Host, PID: first.PID, Label: first.Label},
				Life:  times.OfMillis(first.Life), Fixed: first.Fixed,
			},
			Age: times.OfMillis(max(now-first.Since, 0)), Foreign: first.kind == foreign,
		}
		for ; len(items) > 0 && items[0].seq == first.seq; items = items[1:] {
			it := items[0]
			nodes = append(nodes, it.node)
			e.Revoked = e.Revoked || it.Revoked
			switch left := times.OfMillis(max(it.Until-now, 1)); it.kind {
			case minimum:
				e.MinHold = left
			case timed:
				e.Left = left
			default:
				e.Left = -1
			}
		}
		if len(q.Waiters) == 0 && len(blockers(nodes, first.node)) == 0 {
			e.Fence = first.Fence
			q.Holders = append(q.Holders, e)
		} else {
			e.Left = 0
			q.Waiters = append(q.Waiters, e)
		}
	}
	return q
}

func (s *session) List(ctx context.Context, prefix string) iter.Seq2[driver.Queue, error] {
	return func(yield func(driver.Queue, error) bool) {
		names, err := call(ctx, s, s.limits.arrivals, func() ([]string, error) {
			c, _, err := s.synced(nil)
			if err != nil {
				return nil, err
			}
			return c.names(prefix)
		})
		if err != nil {
			yield(driver.Queue{}, err)
			return
		}
		for chunk := range slices.Chunk(names, namesAtOnce) {
			queues, err := s.inspect(ctx, chunk)
			if err != nil {
				yield(driver.Queue{}, err)
				return
			}
			for _, q := range queues {
				if len(q.Holders) > 0 && !yield(q, nil) {
					return
				}
			}
		}
	}
}

func (c *conn) names(prefix string) (names []string, err error) {
	children, _, err := c.Children(c.store.root)
	if err != nil && !errors.Is(err, zk.ErrNoNode) {
		return nil, err
	}
	for _, child := range children {
		if name, ok := unescape(child); ok && strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	return names, nil
}
