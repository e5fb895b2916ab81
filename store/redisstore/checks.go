package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
	"github.com/batonlock/baton/store/redisstore/internal/guard"
)

// checks follow the scripts on their connection, and show whether the verdict still stood.
type checks struct {
	revision, stats *redis.StringCmd
	acks            *redis.IntCmd
	skipped         bool
	newSlot         bool // the node did not have it when it was observed
}

// errUnchecked is errOutdated for a release whose check was skipped.
var errUnchecked = fmt.Errorf("%w", errOutdated)

func (n *node) checksFor(ctx context.Context, ops []*op, v *view, verdict *guard.Verdict) (c checks) {
	if !slices.ContainsFunc(ops, func(o *op) bool { return o.action != inspect }) {
		return c
	}
	if verdict.Acks > 0 {
		c.acks = redis.NewIntCmd(ctx, "wait", verdict.Acks, max(times.Millis(n.timeout/3), 1))
	}
	c.newSlot = slices.ContainsFunc(ops, func(o *op) bool { return !v.covers(o) })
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
func (c *checks) verify(s *session, v *view, verdict *guard.Verdict) (outdated, unacknowledged error) {
	if c.newSlot || c.revision != nil && !strings.HasPrefix(c.revision.Val(), v.revision) || c.stats != nil && v.hasEvicted(info(c.stats.Val())) {
		outdated = errOutdated
	}
	if c.revision != nil && isRefusal(c.revision.Err()) {
		outdated = s.diagnose(c.revision.Err())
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

// judge decides whether the outcome counts. outdated and unacknowledged are from checks.verify.
func (o *op) judge(outdated, unacknowledged error) {
	v := o.verdict
	if o.action.releases() {
		// A release that is sent again finds its claim gone, and reports what the first one found.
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
