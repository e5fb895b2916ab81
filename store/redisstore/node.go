package redisstore

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// A node is one primary, as one session knows it.
type node struct {
	requests, extensions, inspections *batcher
	session                           *session
	patient                           link
	plain, sharded                    *subscriber // in a Cluster
	hasty                             link        // for a caller that waits in go-redis though it can be cancelled

	view    atomic.Pointer[view]
	lastTag atomic.Pointer[string]
	scouted atomic.Int64 // the clock when a call last went without the voucher
}

func newNode(s *session, rdb *redis.Client) *node {
	n := &node{session: s, plain: newSubscriber(s.open, rdb, false), sharded: newSubscriber(s.open, rdb, true)}
	n.patient.init(s.open, rdb, callTimeout)
	n.hasty.init(s.open, rdb, hotTimeout)
	n.requests, n.extensions, n.inspections = newBatcher(s.open, n.send), newBatcher(s.open, n.send), newBatcher(s.open, n.send)
	n.view.Store(s.newView(facts{run: noRun, voucher: noVoucher}))
	return n
}

// batcher returns where an operation waits for its call. Renewals and inspections
// share one only with their like.
func (n *node) batcher(o *op) *batcher {
	switch o.kind {
	case renew:
		return n.extensions
	case inspect:
		return n.inspections
	}
	return n.requests
}

// once is a command that go-redis must not resend. Only the baton client does
// that, since it must know that an outcome was in doubt.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

// A call is the script call for the operations in one slot.
type call struct {
	ops []*op
	cmd *redis.Cmd
}

// send runs the operations, and sets their results.
func (n *node) send(ops []*op, hasty bool) {
	if len(ops) == 1 || n.session.layout != (ownLayout{}) {
		n.run(ops, hasty)
		return
	}
	distinct, twins := splitTwins(ops)
	n.run(distinct, hasty)
	var unanswered []*op
	for _, t := range twins {
		if !t.infer() {
			unanswered = append(unanswered, t.op)
		}
	}
	if len(unanswered) > 0 {
		n.run(unanswered, hasty)
	}
}

// run sends every operation, in one round trip.
func (n *node) run(ops []*op, hasty bool) {
	calls := make([]call, 0, 1)
	if n.session.keys.cluster {
		if tag := ops[0].tag; ops[0].kind != inspect {
			n.lastTag.Store(&tag)
		}
		slices.SortStableFunc(ops, func(a, b *op) int { return strings.Compare(a.tag, b.tag) })
	}
	for start, i := 0, 1; i <= len(ops); i++ {
		if i == len(ops) || ops[i].tag != ops[start].tag {
			calls = append(calls, call{ops: plainFirst(ops[start:i])})
			start = i
		}
	}
	n.exchange(calls, false, hasty)

	// NOSCRIPT means that nothing ran.
	calls = slices.DeleteFunc(calls, func(c call) bool { return c.cmd.Err() == nil || !redis.HasErrorPrefix(c.cmd.Err(), "NOSCRIPT") })
	if len(calls) > 0 {
		n.exchange(calls, true, hasty)
	}
}

// exchange makes the calls on one connection. WAIT must follow on that very
// connection: on any other it reports success for writes that it never saw.
func (n *node) exchange(calls []call, load, hasty bool) {
	v, l := n.view.Load(), &n.patient
	if hasty {
		l = &n.hasty
	}
	acks, sent := n.acksFor(calls, v), time.Now()
	ctx := l.context(sent)
	scout := n.scout(calls)
	for i := range calls {
		v := v
		if i == scout {
			v = v.unvouched()
		}
		calls[i].cmd = redis.NewCmd(ctx, n.session.arguments(calls[i].ops, v, load && i == 0)...)
	}
	unacknowledged := errResend
	if len(calls) == 1 && acks == 0 {
		_ = l.rdb.Process(ctx, once{calls[0].cmd}) // the command has the error
	} else {
		pipe := l.rdb.Pipeline()
		for _, c := range calls {
			_ = pipe.Process(ctx, once{c.cmd})
		}
		var acked *redis.Cmd
		if acks > 0 {
			acked = pipe.Do(ctx, "wait", acks, max(times.Millis(l.timeout/3), 1))
		}
		_, _ = pipe.Exec(ctx) // each command has its error
		if acks > 0 {
			unacknowledged = checkAcks(acked, acks)
		}
	}
	for _, c := range calls {
		n.deliver(c, v, sent, unacknowledged)
	}
}

// acksFor returns how many replicas must acknowledge the calls.
func (n *node) acksFor(calls []call, v *view) int {
	acks := n.session.replicas
	if acks == anyReplica {
		acks = int(flag(v.replicated))
	}
	relied := func(o *op) bool { return o.kind.acquires() || o.kind == renew }
	if acks == 0 || !slices.ContainsFunc(calls, func(c call) bool { return slices.ContainsFunc(c.ops, relied) }) {
		return 0
	}
	return acks
}

func checkAcks(acked *redis.Cmd, want int) error {
	got, err := acked.Int()
	var refusal redis.Error
	switch {
	case errors.As(err, &refusal) && (redis.IsPermissionError(err) || strings.Contains(err.Error(), "unknown command")):
		return fmt.Errorf("%w: WAIT is refused, so a failover could lose a lock: grant +wait, or waive the check with replicas=0 (redisstore.Replicas)", driver.ErrUnsafe)
	case err != nil:
		return driver.Unavailable(err)
	case got < want:
		return fmt.Errorf("%w: %d of %d replicas acknowledged in time", driver.ErrUnavailable, got, want)
	}
	return nil
}

// deliver sets the results of one call. unacknowledged is what becomes of its
// grants and renewals if they need a replica.
func (n *node) deliver(c call, v *view, sent time.Time, unacknowledged error) {
	for _, o := range c.ops {
		o.result = result{sent: sent}
	}
	var a *answer
	reply, err := c.cmd.Result()
	if err == nil {
		a, err = decode(reply, v, c.ops)
	}
	if err != nil {
		for _, o := range c.ops {
			o.result = result{err: driver.Unavailable(err)}
		}
		return
	}
	n.learn(a)
	s := n.session
	needsReplica := s.replicas > 0 || s.replicas == anyReplica && a.replicated
	for _, o := range c.ops {
		o.call = a
		switch {
		case o.kind == renew && a.fence == 0:
			o.err = a.unsafe()
		case o.kind == renew && a.gate == "deposed":
			o.err = driver.Unavailable(errors.New(pauseReasons[a.gate]))
		case needsReplica && o.holds():
			o.err = unacknowledged
		}
	}
	s.hear(a.word)
}
