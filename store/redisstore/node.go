package redisstore

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/groupcommit"
)

const (
	// maxBatch bounds how long one call keeps Redis from its other clients, and
	// lets Redis run one batch while the client wakes the callers of another.
	maxBatch = 96
	// Two calls in flight keep a near server and its client busy, and a third does
	// if it has worthSending operations. A far server gets one more for each
	// perCall of its round trip, within the size of the program's own pool.
	minInFlight  = 2
	maxInFlight  = 48
	worthSending = 32
	perCall      = 60 * time.Microsecond
	// stalled is the time after which the calls in flight no longer hold back
	// another, since their connections may be dead.
	stalled = 50 * time.Millisecond
)

// A node is one primary, as one session knows it.
type node struct {
	// In a Cluster these are costly to find, and every new connection needs them at first.
	lastSlotKey memo[struct{}, string]
	peerLoss    memo[slotChange, time.Duration]

	session *session
	rdb     *redis.Client // the program's: for its options, pub/sub and SCAN
	timeout time.Duration
	pool    pool
	// Renewals have calls of their own, so that no crowd of callers can delay them.
	requests, renewals *groupcommit.Committer[*op]
	plain, sharded     *subscriber // in a Cluster
	sentinels          sentinels

	snapshot   atomic.Pointer[snapshot]
	usedAt     atomic.Int64 // Unix seconds
	monitoring atomic.Bool
	observing  atomic.Int32
}

func newNode(s *session, rdb *redis.Client) *node {
	n := &node{session: s, rdb: rdb, timeout: callTimeout}
	if t := rdb.Options().ReadTimeout; t > 0 {
		n.timeout = min(t, callTimeout)
	}
	n.pool.connect, n.pool.dials = n.connect, make(chan struct{}, maxDials)
	n.plain, n.sharded = newSubscriber(s.open, rdb, plainChannels), newSubscriber(s.open, rdb, shardedChannels)
	n.sentinels.subscriber = newSubscriber(s.open, rdb, patterns)
	most := min(max(rdb.Options().PoolSize, 2*minInFlight), maxInFlight)
	config := groupcommit.Config[*op]{
		Commit: n.send, MaxBatch: maxBatch, Interruptible: true,
		Room: func(l groupcommit.Load) bool {
			return l.InFlight < min(minInFlight+int(l.RoundTrip/perCall), most) || l.SinceLast > stalled ||
				l.InFlight == minInFlight && l.Waiting >= worthSending
		},
		Closed: s.open.Done(),
	}
	n.requests, n.renewals = groupcommit.New(config), groupcommit.New(config)
	return n
}

func (n *node) committer(o *op) *groupcommit.Committer[*op] {
	return pick(o.action == renew, n.renewals, n.requests)
}

// Why an operation that has run must be sent again.
var (
	errOutdated = fmt.Errorf("%w: the state of Redis keeps changing", driver.ErrUnavailable)
	errNoScript = fmt.Errorf("%w: Redis keeps forgetting its scripts", driver.ErrUnavailable)
)

// A transient error is likely to pass within seconds, so the operation waits for that.
type transient struct{ error }

func (u transient) Unwrap() error { return u.error }

// send runs the operations in one round trip, and sets their results.
func (n *node) send(ctx context.Context, ops []*op) {
	c, v, err := n.ready(ctx)
	if err != nil {
		for _, o := range ops {
			o.result = result{err: err}
		}
		return
	}
	sent := time.Now()
	verdict := v.judge(sent, n.session)
	n.markUsed(sent)

	calls, cmds := n.session.scriptCalls(ctx, ops, verdict)
	checks := n.checksFor(ctx, ops, v, verdict)
	c.do(ctx, n.timeout, checks.appendTo(cmds)...)

	checks.verify(n.session, v, verdict)
	for i, ops := range calls {
		reply, err := cmds[i].(*redis.Cmd).Result()
		if err != nil {
			err = n.failed(ctx, c, v, err)
		}
		for _, o := range ops {
			o.result = result{err: err, sent: sent, verdict: verdict}
		}
		if err == nil {
			n.session.answered.Store(true)
			defer n.session.dispatch(decode(reply, ops))
			for _, o := range ops {
				o.judge(&checks)
			}
		}
	}
	n.pool.put(c)
}

// failed acts on the error of a command, and returns the operation's.
func (n *node) failed(ctx context.Context, c *conn, v *snapshot, err error) error {
	switch {
	case redis.HasErrorPrefix(err, "NOSCRIPT"):
		v.outdated.Store(true) // behind a proxy, this is the only sign of a restart
		return errNoScript
	case c.socket.closed.Load() && ctx.Err() != nil:
		return driver.Unavailable(ctx.Err())
	case c.socket.closed.Load():
		n.pool.closeIdle(0) // they have probably shared its fate
	}
	v.outdated.Store(true)
	return n.session.diagnose(err)
}
