package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/groupcommit"
	"github.com/batonlock/baton/internal/times"
	"github.com/batonlock/baton/store/redisstore/internal/guard"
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
	session *session
	rdb     *redis.Client // the program's: for its options, pub/sub and SCAN
	timeout time.Duration
	pool    pool
	// Renewals have calls of their own, so that no crowd of callers can delay them.
	requests, renewals *groupcommit.Committer[*op]
	plain, sharded     *subscriber // in a Cluster
	sentinels          sentinels

	view       atomic.Pointer[view]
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

// An undecided error is likely to pass within seconds, so the operation waits for that.
type undecided struct{ error }

func (u undecided) Unwrap() error { return u.error }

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
	n.use(sent)

	// One script call serves each run of like operations.
	slices.SortStableFunc(ops, compareCalls)
	cmds, runs := make([]redis.Cmder, 0, 4), make([][]*op, 0, 2)
	var header any
	load := slices.ContainsFunc(ops, func(o *op) bool { return errors.Is(o.err, errNoScript) })
	for start, end := 0, 1; start < len(ops); end++ {
		if end < len(ops) && compareCalls(ops[start], ops[end]) == 0 {
			continue
		}
		run := ops[start:end]
		if start == 0 || run[0].action != ops[start-1].action {
			header = n.session.header(run[0].action, verdict)
		}
		cmds = append(cmds, redis.NewCmd(ctx, n.session.arguments(run, verdict, header, load && start == 0)...))
		runs, start = append(runs, run), end
	}
	checks := n.checksFor(ctx, ops, v, verdict)
	c.do(ctx, n.timeout, checks.appendTo(cmds)...)

	outdated, unacknowledged := checks.verify(v, verdict)
	if checks.revision != nil && isRefusal(checks.revision.Err()) {
		outdated = n.session.diagnose(checks.revision.Err())
	}
	for i, run := range runs {
		for _, o := range run {
			o.result = result{sent: sent, verdict: verdict}
		}
		reply, err := cmds[i].(*redis.Cmd).Result()
		if err != nil {
			err = n.failed(ctx, c, v, err)
			for _, o := range run {
				o.err = err
			}
			continue
		}
		n.session.answered.Store(true)
		notifications := decode(reply, run)
		for _, o := range run {
			o.judge(outdated, unacknowledged)
		}
		defer n.session.hear(notifications)
	}
	n.pool.put(c)
}

// failed acts on the error of a command, and returns the operation's.
func (n *node) failed(ctx context.Context, c *conn, v *view, err error) error {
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

// judge decides whether the outcome counts. outdated and unacknowledged are from checks.verify.
func (o *op) judge(outdated, unacknowledged error) {
	v := o.verdict
	if o.action.releases() {
		if o.code == "absent" && o.released != "" {
			o.code = o.released
		} else if o.code != "absent" {
			o.released = o.code
		}
		if errors.Is(outdated, errUnchecked) && (o.code != "absent" || o.action == abandon || o.action == abandonUnsure) {
			outdated = nil
		}
	}
	refused := o.action.acquires() && o.code != "granted"
	switch {
	case o.err != nil || o.action == inspect:
	case outdated != nil:
		o.err = outdated
	case v.Stop != nil && errors.Is(v.Stop, driver.ErrUnsafe):
		o.err = pick(o.action.releases(), nil, v.Stop) // nothing can have been granted, but let go all the same
	case v.Stop != nil:
		o.err = undecided{v.Stop}
	case refused && v.Unsafe != nil:
		o.err = v.Unsafe
	case !refused:
		o.err = unacknowledged
	}
}

// checks follow the scripts on their connection, and show whether the verdict still stood.
type checks struct {
	revision, stats *redis.StringCmd
	acks            *redis.IntCmd
	skipped         bool
}

var errUnchecked = fmt.Errorf("%w", errOutdated)

func (n *node) checksFor(ctx context.Context, ops []*op, v *view, verdict *guard.Verdict) (c checks) {
	if !slices.ContainsFunc(ops, func(o *op) bool { return o.action != inspect }) {
		return c
	}
	if verdict.Acks > 0 {
		c.acks = redis.NewIntCmd(ctx, "wait", verdict.Acks, max(times.Millis(n.timeout/3), 1))
	}
	// A release that finds its claim needs no check. One that does not is sent again.
	c.skipped = v.state != nil && !slices.ContainsFunc(ops, func(o *op) bool { return o.resent || !o.action.releases() })
	if v.state == nil || c.skipped {
		return c
	}
	if n.session.redisson { // whose users need not be allowed GETRANGE
		c.revision = redis.NewStringCmd(ctx, "get", v.key)
	} else {
		c.revision = redis.NewStringCmd(ctx, "getrange", v.key, 0, revisionLen-1)
	}
	if guard.CanEvict(v.state.Policy) && slices.ContainsFunc(ops, func(o *op) bool { return o.action.acquires() }) {
		c.stats = redis.NewStringCmd(ctx, "info", "stats")
	}
	return c
}

func (c *checks) appendTo(cmds []redis.Cmder) []redis.Cmder {
	if c.revision != nil {
		cmds = append(cmds, c.revision)
	}
	if c.stats != nil {
		cmds = append(cmds, c.stats)
	}
	if c.acks != nil {
		cmds = append(cmds, c.acks)
	}
	return cmds
}

// verify returns an error if v no longer described the server, and another if too few
// replicas have the changes. Either makes the next request observe the server first.
func (c *checks) verify(v *view, verdict *guard.Verdict) (outdated, unacknowledged error) {
	if c.revision != nil && !strings.HasPrefix(c.revision.Val(), v.revision) || c.stats != nil && v.hasEvicted(info(c.stats.Val())) {
		outdated = errOutdated
	}
	if c.acks != nil {
		unacknowledged = checkAcks(c.acks, verdict.Acks, v.supervised)
	}
	if outdated != nil || unacknowledged != nil {
		v.outdated.Store(true)
	}
	return pick(c.skipped, errUnchecked, outdated), unacknowledged
}

func checkAcks(acks *redis.IntCmd, want int, supervised bool) error {
	switch got, err := acks.Result(); {
	case isRefusal(err):
		return fmt.Errorf("%w: WAIT is refused, so a failover could lose a lock: grant +wait, or waive the check with replicas=0 (redisstore.Replicas)", driver.ErrUnsafe)
	case err != nil:
		return driver.Unavailable(err)
	case got < int64(want):
		err = fmt.Errorf("%w: %d of %d replicas acknowledged in time", driver.ErrUnavailable, got, want)
		return pick[error](supervised, undecided{err}, err) // the guard soon does without a stalled one
	}
	return nil
}
