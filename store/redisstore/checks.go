package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
	"github.com/batonlock/baton/store/redisstore/internal/guard"
)

// checks follow the scripts on their connection, and show whether the verdict still stood.
type checks struct {
	state, stats *redis.StringCmd
	acks         *redis.IntCmd
	skipped      bool // a release that finds its claim needs no check
	newSlot      bool // an operation's slot was not on this node when it was observed

	// Set by verify. Either makes the next request observe the server first.
	outdated       error // the snapshot no longer described the server
	unacknowledged error // too few replicas have the changes
}

func (n *node) checksFor(ctx context.Context, ops []*op, v *snapshot, verdict *guard.Verdict) (c checks) {
	var writes, acquires, needed bool
	for _, o := range ops {
		writes, acquires = writes || o.action != inspect, acquires || o.action.acquires() || o.action == pass
		needed, c.newSlot = needed || o.resent || !o.action.releases(), c.newSlot || !v.covers(o)
	}
	if !writes {
		return checks{}
	}
	if verdict.Acks > 0 {
		c.acks = redis.NewIntCmd(ctx, "wait", verdict.Acks, max(times.Millis(n.timeout/3), 1))
	}
	if c.skipped = v.state != nil && !needed; v.state != nil && needed {
		c.state = redis.NewStringCmd(ctx, "get", v.key)
		if acquires && guard.CanEvict(v.state.Policy) {
			c.stats = redis.NewStringCmd(ctx, "info", "stats")
		}
	}
	return c
}

func (c *checks) appendTo(cmds []redis.Cmder) []redis.Cmder {
	if c.state != nil {
		cmds = append(cmds, c.state)
	}
	if c.stats != nil {
		cmds = append(cmds, c.stats)
	}
	if c.acks != nil {
		cmds = append(cmds, c.acks)
	}
	return cmds
}

func (c *checks) verify(s *session, v *snapshot, verdict *guard.Verdict) {
	if c.newSlot || c.state != nil && !strings.HasPrefix(c.state.Val(), v.revision) || c.stats != nil && v.hasEvicted(info(c.stats.Val())) {
		c.outdated = errOutdated
	}
	if c.state != nil && isRefusal(c.state.Err()) {
		c.outdated = s.diagnose(c.state.Err())
	}
	if c.acks != nil {
		c.unacknowledged = checkAcks(c.acks, verdict.Acks, v.supervised)
	}
	if c.outdated != nil || c.unacknowledged != nil {
		v.outdated.Store(true)
	}
}

func checkAcks(acks *redis.IntCmd, want int, supervised bool) error {
	switch got, err := acks.Result(); {
	case isRefusal(err):
		return fmt.Errorf("%w: WAIT is refused, so a failover could lose a lock: grant +wait, or waive the check with replicas=0 (redisstore.Replicas)", driver.ErrUnsafe)
	case err != nil:
		return driver.Unavailable(err)
	case got < int64(want):
		err = fmt.Errorf("%w: %d of %d replicas acknowledged in time", driver.ErrUnavailable, got, want)
		return pick[error](supervised, transient{err}, err) // worth a retry: the guard soon stops waiting for a stalled replica
	}
	return nil
}

// judge decides whether the outcome counts.
func (o *op) judge(c *checks) {
	v, outdated := o.verdict, c.outdated
	if o.action.releases() {
		// A release that is sent again finds its claim gone, and reports what the first one found.
		if o.code == "absent" && o.released != "" {
			o.code = o.released
		} else if o.code != "absent" {
			o.released = o.code
		}
		if c.skipped { // a claim that is missing may have been lost, so that one is sent again, with checks
			outdated = pick(o.code != "absent" || o.action == abandon || o.action == abandonUnsure, nil, errOutdated)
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
		o.err = transient{v.Stop}
	case refused && v.Unsafe != nil:
		o.err = v.Unsafe
	case !refused:
		o.err = c.unacknowledged
	}
}
