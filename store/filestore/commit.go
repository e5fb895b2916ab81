package filestore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/queue"
	"github.com/batonlock/baton/internal/groupcommit"
)

// maxBatch bounds the time for which one update keeps other processes waiting.
const maxBatch = 512

// A call is requests on one name, on their way to its file.
type call struct {
	requests []queue.Request
	replies  []queue.Reply
	err      error // of the update as a whole
	// taken is set by the update, under the file's lock, or by a caller that gives up,
	// whichever is first. So a request is never applied after a later one.
	taken atomic.Bool
}

// A nameState is what a session keeps for a name while it has calls or waiters there.
type nameState struct {
	committer *groupcommit.Committer[*call]
	waits     atomic.Bool // the session has waiters in the queue

	// Only the commit in flight uses these.
	cache   cache
	updated time.Time

	callers int             // guarded by backend.mu
	wanted  context.Context // ends when the state is dropped
	drop    context.CancelFunc
}

// waitPolicy is slow for what is probably a waiter's heartbeat, which has two seconds to spare.
func (s *nameState) waitPolicy() waitPolicy {
	if s.waits.Load() && time.Since(s.updated) >= driver.Heartbeat {
		return waitPolicy{yield: driver.Heartbeat / 2, patience: patience}
	}
	return waitPolicy{patience: patience}
}

// Update implements queue.Backend.
func (b *backend) Update(ctx context.Context, requests []queue.Request) []queue.Reply {
	if slices.ContainsFunc(requests, func(r queue.Request) bool { return r.Name != requests[0].Name }) {
		return b.updateEach(ctx, requests)
	}
	c, err := &call{requests: requests}, ctx.Err()
	if err == nil && len(requests) > 0 {
		state := b.enter(requests[0].Name)
		defer b.leave(requests[0].Name, state)
		err = state.committer.Do(ctx, c)
	}
	if err != nil && c.taken.CompareAndSwap(false, true) {
		err = fmt.Errorf("%w: %w", driver.ErrNotSent, ctx.Err())
	}
	return c.result(err)
}

// updateEach serves renewals on several names. It waits only briefly for each, so
// that a name that is stuck does not cost the others their leases.
func (b *backend) updateEach(ctx context.Context, requests []queue.Request) []queue.Reply {
	calls, byName := make([]*call, len(requests)), map[string][]*call{}
	for i, r := range requests {
		calls[i] = &call{requests: requests[i : i+1]}
		byName[r.Name] = append(byName[r.Name], calls[i])
	}
	replies := make([]queue.Reply, len(requests))
	for i, r := range requests {
		if batch := byName[r.Name]; batch[0] == calls[i] {
			b.commit(ctx, r.Name, batch, &cache{}, waitPolicy{patience: batchPatience})
		}
		replies[i] = calls[i].result(nil)[0]
	}
	return replies
}

// result returns the replies. It leaves the call's own alone if its caller has
// given up with err, since an update may be writing them.
func (c *call) result(err error) []queue.Reply {
	if err == nil {
		if err = c.err; err == nil {
			return c.replies
		}
	}
	return slices.Repeat([]queue.Reply{{Err: err}}, len(c.requests))
}

func (b *backend) enter(name string) *nameState {
	b.mu.Lock()
	defer b.mu.Unlock()
	state := b.names[name]
	if state == nil {
		state = &nameState{}
		state.wanted, state.drop = context.WithCancel(context.Background())
		state.committer = groupcommit.New(groupcommit.Config[*call]{
			MaxBatch:      maxBatch,
			Room:          groupcommit.UpTo(1),
			Interruptible: true,
			Commit: func(ctx context.Context, calls []*call) {
				if ctx.Done() == nil {
					ctx = state.wanted
				}
				saved := b.commit(ctx, name, calls, &state.cache, state.waitPolicy())
				state.updated = time.Now()
				state.waits.Store(saved && state.cache.queue.Waits(b.id))
			},
		})
		b.names[name] = state
	}
	state.callers++
	return state
}

func (b *backend) leave(name string, state *nameState) {
	b.mu.Lock()
	state.callers--
	unused := state.callers == 0 && !state.waits.Load()
	if unused {
		delete(b.names, name)
	}
	b.mu.Unlock()
	if unused {
		state.drop()
	}
}

// commit serves the calls in one update of the name's file, and delivers its notices.
func (b *backend) commit(ctx context.Context, name string, calls []*call, known *cache, p waitPolicy) (saved bool) {
	notices, err := b.update(ctx, name, calls, known, p)
	if err != nil {
		for _, c := range calls {
			if c.err = classify(err); c.replies == nil && !errors.Is(err, driver.ErrUnsafe) {
				c.err = fmt.Errorf("%w: %w", driver.ErrNotSent, err)
			}
		}
		return false
	}
	// Heartbeats and renewals make up for a notice that is lost.
	for _, n := range notices {
		switch {
		case n.Session == b.id && n.Fence != 0:
			b.listener.Granted(n.ID, n.Fence, n.Span)
		case n.Session == b.id:
			b.listener.Check(n.ID)
		case isSessionID(n.Session):
			b.store.dir.wake(n.Session, n.ID)
		}
	}
	b.sweeper.startIfDue(b.store)
	return true
}

// isSessionID keeps the contents of a file from naming a path.
func isSessionID(id string) bool {
	return strings.Trim(id, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

func (b *backend) update(ctx context.Context, name string, calls []*call, known *cache, p waitPolicy) ([]queue.Notice, error) {
	f, err := b.store.dir.lockAt(ctx, queueFile(name), p)
	if err != nil {
		return nil, err
	}
	defer f.unlock()

	fences := fences{store: b.store, patience: p.patience}
	tx := queue.Tx{NoLateRequests: true, Next: func() int64 { return fences.next(ctx) }}
	err = b.store.change(f, known, func(q *queue.Queue, now time.Time) error {
		tx.Queue, tx.Now = q, now
		for _, c := range calls {
			if c.taken.CompareAndSwap(false, true) {
				for _, r := range c.requests {
					c.replies = append(c.replies, r.Apply(&tx))
				}
			}
		}
		for i := 0; fences.err == nil && i < len(tx.Writes); i++ {
			if err := b.store.writeValue(ctx, &tx.Writes[i]); err != nil {
				return err
			}
		}
		if fences.err == nil && q.Waits(b.id) {
			return b.listen() // before anyone can see the waiter
		}
		return fences.err
	})
	return tx.Notices, err
}
