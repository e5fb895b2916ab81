package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
	"github.com/batonlock/baton/store/redisstore/internal/guard"
)

// An action is a verb of the scripts, a space, and its options, each after a comma.
type action string

const (
	try           action = "acquire "
	wait          action = "acquire ,queue"
	tryAligned    action = "acquire ,aligned"
	waitAligned   action = "acquire ,queue,aligned"
	release       action = "release "
	releaseUnsure action = "release ,unsure"
	abandon       action = "release ,unused"
	abandonUnsure action = "release ,unused,unsure"
	renew         action = "renew "
	downgrade     action = "downgrade "
	revoke        action = "revoke "
	revokeNow     action = "revoke ,immediately"
	setFence      action = "setFence "
	pass          action = "pass "
	getValue      action = "value "
	setValue      action = "owns "
	watch         action = "watch "
	inspect       action = "inspect "
)

func (a action) acquires() bool { return strings.HasPrefix(string(a), string(try)) }
func (a action) queues() bool   { return strings.HasPrefix(string(a), string(wait)) }
func (a action) releases() bool { return strings.HasPrefix(string(a), string(release)) }

func releaseAction(how driver.Leave) action {
	return pick(how.Unused, pick(how.Unsure, abandonUnsure, abandon), pick(how.Unsure, releaseUnsure, release))
}

func pick[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}

// An op is one action on one claim.
type op struct {
	action                         action
	slot                           int
	tag                            string // of that
	lock, helper, counter, request argument
	text                           []byte        // the memory behind those four
	value                          argument      // the key of one
	term                           time.Duration // the longer of its life and its minimum hold
	plain                          bool          // it is exclusive, with no minimum hold

	released string // the outcome of an earlier attempt that found the claim, but did not count yet
	resent   bool   // it was sent before
	gaveUp   error  // its caller no longer waits, and result may still be written
	result
}

type result struct {
	err     error
	sent    time.Time
	code    string
	fence   int64
	rest    fields // what follows the code
	verdict *guard.Verdict
}

// An argument is bytes that go-redis can send without an allocation, since a
// pointer to it fits in an interface.
type argument []byte

func (a *argument) MarshalBinary() ([]byte, error) { return *a, nil }
func (a *argument) String() string                 { return string(*a) }

// spareOps has operations for reuse, which spares a busy client much of its garbage.
var spareOps = sync.Pool{New: func() any { return new(op) }}

func (s *session) newOp(a action, c *driver.Claim) *op {
	o := spareOps.Get().(*op)
	b := s.keys.appendLock(o.text[:0], c.Name)
	*o = op{action: a, lock: b, term: max(c.Life, c.MinHold), plain: c.Mode == driver.Exclusive && c.MinHold == 0}
	o.tag, o.slot = s.keys.tag(b)
	if s.redisson && a != inspect {
		o.gaveUp = admitToRedisson(s.keys, c)
		b = append(b, sideKey(s.keys, c)...)
		o.helper = b[len(o.lock):]
		b = append(b, counterKey(s.keys, c.Name)...)
		o.counter = b[len(o.lock)+len(o.helper):]
	} else {
		b = s.keys.appendQueue(b, o.tag, c.Name)
		o.helper = b[len(o.lock):]
	}
	keys := len(b)
	if a != inspect {
		b = appendRecord(b, c, s.id)
	}
	if !a.acquires() {
		b = appendNumber(b, c.Fence)
	}
	o.request, o.text = b[keys:], b
	return o
}

// finish returns the operation's error. o must not be used afterwards.
func (o *op) finish() error {
	if o.gaveUp != nil && o.resent && errors.Is(o.gaveUp, driver.ErrNotSent) {
		return driver.Unavailable(pick(errors.Is(o.gaveUp, context.Canceled), context.Canceled, context.DeadlineExceeded))
	} else if o.gaveUp != nil {
		return o.gaveUp
	}
	defer spareOps.Put(o)
	if o.sent.IsZero() && !o.resent && errors.Is(o.err, driver.ErrUnavailable) {
		return driver.NotSent(o.err)
	}
	if o.err != nil {
		return o.err
	}
	return codeErrors[o.code]
}

var codeErrors = map[string]error{
	"lost":    fmt.Errorf("%w: Redis no longer has it", driver.ErrLost),
	"revoked": driver.ErrRevoked,
	"absent":  driver.ErrNotHeld,
	"mixed":   errMixed,
	"full":    fmt.Errorf("%w: Redis is out of memory: free some, or raise maxmemory", driver.ErrUnsafe),
}

// compareCalls is zero for operations that can share a script call. Releases come first, since
// they may free what an acquire wants.
func compareCalls(a, b *op) int {
	if a.tag != b.tag {
		return strings.Compare(a.tag, b.tag)
	}
	return strings.Compare(string(b.action), string(a.action))
}

// scriptCalls sorts the operations into groups that share a script call, and returns the call of each.
func (s *session) scriptCalls(ctx context.Context, ops []*op, v *guard.Verdict) (groups [][]*op, cmds []redis.Cmder) {
	slices.SortStableFunc(ops, compareCalls)
	groups, cmds = make([][]*op, 0, 2), make([]redis.Cmder, 0, 4)
	load := slices.ContainsFunc(ops, func(o *op) bool { return errors.Is(o.err, errNoScript) })
	var header any
	for start, end := 0, 1; start < len(ops); end++ {
		if end < len(ops) && compareCalls(ops[start], ops[end]) == 0 {
			continue
		}
		if start == 0 || ops[start].action != ops[start-1].action {
			header = s.header(ops[start].action, v)
		}
		cmds = append(cmds, redis.NewCmd(ctx, s.arguments(ops[start:end], v, header, load && start == 0)...))
		groups, start = append(groups, ops[start:end]), end
	}
	return groups, cmds
}

// header returns the first argument of the scripts, as batch.lua reads it.
func (s *session) header(a action, v *guard.Verdict) string {
	maxTerm := "999999999999999"
	if term, limited := v.MaxTerm(); limited {
		maxTerm = strconv.FormatInt(term.Milliseconds(), 10)
	}
	return string(a) + pick(v.Restore, ",restore", "") + pick(v.Acks == 0 && !v.NeedsSentinels, ",unreplicated", "") +
		pick(s.keys.cluster && s.redisson, ",cluster ", " ") + maxTerm + s.address
}

// fastPath returns the argument that lets main.lua try its fast paths, if the verdict allows them.
func fastPath(ops []*op, v *guard.Verdict) any {
	first, alike := ops[0], true
	maxTerm, limited := v.MaxTerm()
	for _, o := range ops {
		if v.Restore || limited && o.term > maxTerm {
			return ""
		}
		alike = alike && o.plain && o.term == first.term
	}
	switch {
	case first.action == release:
		return "release"
	case first.action == pass:
		return "pass"
	case first.action == renew:
		return "renew"
	case !first.action.acquires():
		return ""
	case alike:
		return times.Millis(first.term)
	}
	return "acquire"
}

// arguments returns the script call for operations that can share one.
func (s *session) arguments(ops []*op, v *guard.Verdict, header any, load bool) []any {
	first := ops[0]
	args := make([]any, 0, 6+pick(s.redisson, 4, 3)*len(ops))
	if load {
		args = append(args, "eval", s.script().source)
	} else {
		args = append(args, "evalsha", s.script().sha)
	}
	args = append(args, nil, s.keys.fence(first.tag, s.redisson)) // the number of keys is still to come
	for _, o := range ops {
		args = append(args, &o.lock)
	}
	for _, o := range ops {
		args = append(args, &o.helper)
	}
	for _, o := range ops[:pick(len(first.counter) > 0, len(ops), 0)] {
		args = append(args, &o.counter)
	}
	for _, o := range ops[:pick(len(first.value) > 0, len(ops), 0)] {
		args = append(args, &o.value)
	}
	args[2] = len(args) - 3
	args = append(args, header, fastPath(ops, v))
	for _, o := range ops {
		args = append(args, &o.request)
	}
	return args
}

// decode hands the reply of one script call to its operations, and returns the notifications
// in it. A number is a fast path's success: the fence of its grants.
func decode(reply any, ops []*op) (notifications string) {
	outcomes, _ := reply.([]any)
	for i, o := range ops {
		if fence, fast := reply.(int64); fast {
			o.code, o.fence = pick(fence > 0, "granted", "ok"), fence
		} else if outcome := fields(outcomes).array(i); len(outcome) > 0 {
			o.code, o.fence, o.rest = outcome.text(0), outcome.int(1), outcome[1:]
		} else {
			o.err = fmt.Errorf("%w: the script's reply is malformed", driver.ErrUnavailable)
		}
	}
	return fields(outcomes).text(len(ops))
}

// fields is an array in a script's reply. What is missing reads as zero.
type fields []any

func at[T any](f fields, i int) (v T) {
	if i < len(f) {
		v, _ = f[i].(T)
	}
	return v
}

func (f fields) int(i int) int64    { return at[int64](f, i) }
func (f fields) text(i int) string  { return at[string](f, i) }
func (f fields) array(i int) fields { return at[[]any](f, i) }
