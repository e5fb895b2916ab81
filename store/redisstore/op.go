package redisstore

import (
	"sync"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// A kind is an operation's letter in the script's first argument.
type kind byte

const (
	try           kind = 'a' // these two are exclusive, with no minimum hold
	wait          kind = 'w'
	tryAny        kind = 'A'
	waitAny       kind = 'W'
	release       kind = 'r'
	releaseUnsure kind = 'R'
	abandon       kind = 'u'
	abandonUnsure kind = 'U'
	renew         kind = 'n'
	downgrade     kind = 'd'
	setFence      kind = 'f'
	revoke        kind = 'v'
	revokeNow     kind = 'V'
	inspect       kind = 'i' // has a script of its own
	probe         kind = 0   // a call with no operations, which only runs the guard
)

func (k kind) acquires() bool { return k == try || k == wait || k == tryAny || k == waitAny }

// An op is one operation on one lock. Its sender fills in the result.
type op struct {
	kind                          kind
	tag                           string // of its slot
	lock, helper, counter, record argument
	text                          []byte // the memory behind those four
	terms                         string // of a renewal
	life                          int64  // in ms, that an acquire or renewal asks for

	result
}

// An argument is bytes that go-redis can send without an allocation, since a
// pointer to it fits in an interface.
type argument []byte

func (a *argument) MarshalBinary() ([]byte, error) { return *a, nil }
func (a *argument) String() string                 { return string(*a) }

// spareOps has operations for reuse, which spares a busy client much of its
// garbage. One that failed may still be in flight, and is not put back.
var spareOps = sync.Pool{New: func() any { return new(op) }}

func (s *session) newOp(k kind, c *driver.Claim) *op {
	o := spareOps.Get().(*op)
	b := s.keys.appendLock(o.text[:0], c.Name)
	*o = op{kind: k, lock: b, tag: s.keys.tag(b)}
	b = s.layout.appendHelper(b, s.keys, o.tag, c)
	o.helper = b[len(o.lock):]
	b = s.layout.appendCounter(b, s.keys, c.Name)
	o.counter = b[len(o.lock)+len(o.helper):]
	keys := len(b)
	b = appendRecord(b, c, s.id)
	if !k.acquires() {
		b = appendFence(b, c.Fence)
	}
	o.record, o.text = b[keys:], b
	return o
}

func (s *session) newAcquire(c *driver.Claim, queue bool) *op {
	plain := c.Mode == driver.Exclusive && c.MinHold == 0
	o := s.newOp(pick(plain, pick(queue, wait, try), pick(queue, waitAny, tryAny)), c)
	o.life = times.Millis(c.Life)
	return o
}

// newInspection has the queue key in every layout, since that is in the lock's
// slot whatever the name.
func (s *session) newInspection(name string) *op {
	o := spareOps.Get().(*op)
	b := s.keys.appendLock(o.text[:0], name)
	*o = op{kind: inspect, lock: b, tag: s.keys.tag(b)}
	o.text = s.keys.appendQueue(b, o.tag, name)
	o.helper = o.text[len(o.lock):]
	return o
}

func releaseKind(how driver.Leave) kind {
	return pick(how.Unused, pick(how.Unsure, abandonUnsure, abandon), pick(how.Unsure, releaseUnsure, release))
}

func pick(first bool, a, b kind) kind {
	if first {
		return a
	}
	return b
}

// plainFirst orders the operations as the script wants them.
func plainFirst(ops []*op) []*op {
	next := 0
	for _, kinds := range [][2]kind{{release, release}, {try, wait}, {setFence, setFence}} {
		for i := next; i < len(ops); i++ {
			if k := ops[i].kind; k == kinds[0] || k == kinds[1] {
				ops[next], ops[i] = ops[i], ops[next]
				next++
			}
		}
	}
	return ops
}

// arguments returns the script call for operations in one slot, as batch.lua describes it.
func (s *session) arguments(ops []*op, v *view, load bool) []any {
	state, first := s.keys.state(ops[0].tag), ops[0].kind
	if first == probe {
		ops = nil
	}
	args := make([]any, 0, 7+3*len(ops))
	switch batchScript, inspectScript := s.layout.scripts(); {
	case first == inspect:
		args = append(args, "eval", inspectScript)
	case load:
		args = append(args, "eval", batchScript.source)
	default:
		args = append(args, "evalsha", batchScript.sha)
	}
	args = append(args, nil, state) // the number of keys is still to come

	kinds := make([]byte, len(ops))
	var life any = ""
	common := int64(-1)
	for i, o := range ops {
		args = append(args, &o.lock)
		kinds[i] = byte(o.kind)
		if o.kind == try || o.kind == wait || o.kind == renew {
			if common == -1 {
				common, life = o.life, o.life
			} else if common != o.life {
				life = ""
			}
		}
	}
	for _, o := range ops {
		args = append(args, &o.helper)
	}
	for _, o := range ops {
		if len(o.counter) > 0 {
			args = append(args, &o.counter)
		}
	}
	if len(ops) == 1 && (first == try || first == wait) && v.calm != "" {
		args = append(args, s.keys.prefix+ops[0].tag+v.calm)
	}
	args[2] = len(args) - 3
	args = append(args, kinds, life, v.settings)
	for _, o := range ops {
		args = append(args, &o.record)
	}
	for _, o := range ops {
		if o.kind == renew {
			args = append(args, o.terms)
		}
	}
	return args
}
