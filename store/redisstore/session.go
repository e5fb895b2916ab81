package redisstore

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/quorum"
	"github.com/batonlock/baton/internal/times"
)

// fastPoll is a waiter's pace where no message will wake it.
const fastPoll = 20 * time.Millisecond

// A session is one baton.Client's use of the store.
type session struct {
	*Store
	id       string
	rdb      redis.UniversalClient
	listener driver.Listener

	open       context.Context // ends at Close
	shut       context.CancelFunc
	disconnect func() error
	answered   atomic.Bool // the address has been seen to lead to Redis

	router
	subscriber   *subscriber
	channel      string
	headerSuffix string // the end of the scripts' header
}

var (
	_ driver.Batcher = (*session)(nil)
	_ driver.Passer  = (*session)(nil)
	_ quorum.Voter   = (*session)(nil)
)

// Open implements driver.Store.
func (s *Store) Open(l driver.Listener) driver.Session {
	se := &session{Store: s, id: rand.Text()[:sessionLen], listener: l}
	se.rdb, se.disconnect = s.connect()
	se.open, se.shut = context.WithCancel(context.Background())
	se.subscriber, se.nodes = newSubscriber(se.open, se.rdb, plainChannels), map[*redis.Client]*node{}
	se.channel, se.headerSuffix = s.keys.channels()+se.id, " "+se.id+" "+s.keys.channels()
	if rdb, ok := se.rdb.(*redis.Client); ok {
		se.only = newNode(se, rdb)
		se.nodes[rdb] = se.only
	}
	return se
}

func (s *session) Close() error {
	s.shut()
	for _, n := range s.allNodes() {
		n.pool.interrupt(nil)
	}
	return s.disconnect()
}

// apply runs an operation that has no result but its error.
func (s *session) apply(ctx context.Context, a action, c *driver.Claim) error {
	o := s.newOp(a, c)
	s.do(ctx, o)
	return o.finish()
}

func (s *session) Release(ctx context.Context, c driver.Claim, how driver.Leave) error {
	return s.apply(ctx, releaseAction(how), &c)
}

func (s *session) Downgrade(ctx context.Context, c driver.Claim) error {
	return s.apply(ctx, downgrade, &c)
}

func (s *session) Revoke(ctx context.Context, c driver.Claim, now bool) error {
	return s.apply(ctx, pick(now, revokeNow, revoke), &c)
}

func (s *session) SetFence(ctx context.Context, c driver.Claim) error {
	if s.redisson {
		return fmt.Errorf("%w: a quorum needs baton's own layout", driver.ErrUnsafe)
	}
	return s.apply(ctx, setFence, &c)
}

func (s *session) Server() string { return s.only.snapshot.Load().runID() }

func (s *session) Acquire(ctx context.Context, c driver.Claim, queue bool) (driver.Status, error) {
	return s.acquire(ctx, pick(queue, wait, try), &c)
}

func (s *session) Vote(ctx context.Context, c driver.Claim, queue bool) (driver.Status, error) {
	return s.acquire(ctx, pick(queue, waitAligned, tryAligned), &c)
}

func (s *session) acquire(ctx context.Context, a action, c *driver.Claim) (driver.Status, error) {
	o := s.newOp(a, c)
	s.do(ctx, o)
	return s.status(ctx, c, o)
}

func (s *session) TryAll(ctx context.Context, batch []driver.Request) { s.acquireAll(ctx, try, batch) }

func (s *session) acquireAll(ctx context.Context, a action, batch []driver.Request) {
	ops := make([]*op, len(batch))
	for i := range batch {
		ops[i] = s.newOp(a, &batch[i].Claim)
	}
	s.do(ctx, ops...)
	for i, o := range ops {
		batch[i].Status, batch[i].Err = s.status(ctx, &batch[i].Claim, o)
	}
}

func (s *session) ReleaseAll(ctx context.Context, batch []driver.Request) {
	ops := make([]*op, len(batch))
	for i := range batch {
		ops[i] = s.newOp(releaseAction(batch[i].How), &batch[i].Claim)
	}
	s.do(ctx, ops...)
	for i, o := range ops {
		batch[i].Err = o.finish()
	}
}

// status reads the result of an acquire.
func (s *session) status(ctx context.Context, c *driver.Claim, o *op) (status driver.Status, err error) {
	switch {
	case o.gaveUp != nil:
	case o.err != nil && redis.IsLoadingError(o.err):
		const soon = 250 * time.Millisecond
		return driver.Status{Pause: soon, PauseReason: "Redis is loading its data", Recheck: soon}, nil
	case o.err != nil:
	case o.code == "granted":
		status.Grant = driver.Grant{Fence: o.fence, Until: o.sent.Add(c.Life)}
	case o.code == "busy" || o.code == "foreign":
		status = refusal(c.Name, o, o.action.queues() && s.await(ctx, c.Name, o.code == "foreign"))
	}
	return status, o.finish()
}

// refusal reads the result of an acquire that must wait.
func refusal(name string, o *op, willBeWoken bool) driver.Status {
	status, left := driver.Status{Ticket: o.rest.int(0), Recheck: driver.Heartbeat}, o.rest.int(1)
	if o.code == "foreign" {
		status.Holders = foreignHolder(name, left)
	} else {
		status.Holders = parseHolders(name, o.rest.text(3), o.rest.int(2))
	}
	switch pause := o.verdict.PauseFor(o.term); {
	case len(status.Holders) == 0 && pause > 0:
		status.Pause, status.PauseReason, status.Recheck = pause, o.verdict.Reason, min(status.Recheck, pause)
	case !willBeWoken:
		status.Recheck = fastPoll
	}
	if left >= 0 {
		status.Recheck = min(status.Recheck, times.OfMillis(left+1)) // expiry sends no message
	}
	return status
}
