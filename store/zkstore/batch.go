package zkstore

import (
	"context"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton/internal/groupcommit"
)

const (
	// maxInFlight is how many transactions, or listings, are sent before callers share one.
	maxInFlight = 8
	// maxShared bounds a transaction. So many of the largest changes fit in maxRequest.
	maxShared = 32
)

// A txnBatcher lets changes share transactions, since a transaction costs the servers
// far more than an operation in it.
type txnBatcher struct {
	commit func(change) ([]zk.MultiResponse, error)
	group  *groupcommit.Committer[*txnPart]
}

// A txnPart is one caller's part of a transaction.
type txnPart struct {
	change
	joins   string // the dir in which it makes a claim, if it does
	results []zk.MultiResponse
	err     error
	alone   bool // the transaction was refused, perhaps for another's sake
}

func newTxnBatcher(commit func(change) ([]zk.MultiResponse, error)) *txnBatcher {
	b := &txnBatcher{commit: commit}
	b.group = groupcommit.New(groupcommit.Config[*txnPart]{
		Commit: b.send, MaxBatch: maxShared, Room: groupcommit.UpTo(maxInFlight),
		// The zxid is a claim's fence, so two claims on one name cannot share it.
		Conflicts: func(a, b *txnPart) bool { return a.joins != "" && a.joins == b.joins },
	})
	return b
}

// submit commits ch, perhaps under one zxid with other changes. ch should be
// likely to succeed, since one that is refused costs the others a round trip.
func (b *txnBatcher) submit(ch change, joins string) ([]zk.MultiResponse, error) {
	part := &txnPart{change: ch, joins: joins}
	if err := b.group.Do(context.Background(), part); err != nil {
		return nil, err
	}
	if part.alone {
		return b.commit(ch)
	}
	return part.results, part.err
}

func (b *txnBatcher) send(_ context.Context, parts []*txnPart) {
	var all change
	for _, part := range parts {
		all = append(all, part.change...)
	}
	results, err := b.commit(all)
	// Only a verdict on each operation proves that none took effect.
	refused := err != nil && len(results) == len(all) && len(parts) > 1
	for _, part := range parts {
		if part.alone, part.err = refused, err; err == nil {
			part.results, results = results[:len(part.change)], results[len(part.change):]
		}
	}
}

// A listing is one caller's request for a name's queue.
type listing struct {
	dir   string
	nodes []node
	err   error
}

// queue returns the claims in dir, in order. Concurrent callers may share the
// result, so they must not change it. It is always read after the call began.
func (c *conn) queue(dir string) ([]node, error) {
	l := &listing{dir: dir}
	if err := c.listings.Do(context.Background(), l); err != nil {
		return nil, err
	}
	return l.nodes, l.err
}

func (c *conn) listEachOnce(_ context.Context, batch []*listing) {
	byDir := map[string][]*listing{}
	for _, l := range batch {
		byDir[l.dir] = append(byDir[l.dir], l)
	}
	var jobs []func()
	for dir, askers := range byDir {
		jobs = append(jobs, func() {
			children, _, err := c.Children(dir)
			nodes := parseQueue(children)
			for _, l := range askers {
				l.nodes, l.err = nodes, unlessGone(err)
			}
		})
	}
	runLimited(len(jobs), jobs)
}

// proveAlive returns nil once a write that was sent after the call began has been
// answered. Concurrent callers share that write.
func (c *conn) proveAlive() (result error) {
	if err := c.proofs.Do(context.Background(), &result); err != nil {
		return err
	}
	return result
}

func (c *conn) syncOnce(_ context.Context, results []*error) {
	_, err := c.sync()
	for _, result := range results {
		*result = err
	}
}
