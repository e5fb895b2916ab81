package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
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
	tag                            string // the hash tag for slot
	lock, helper, counter, request argument
	text                           []byte        // the memory behind those four
	value                          argument      // the value's key, for getValue and setValue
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
