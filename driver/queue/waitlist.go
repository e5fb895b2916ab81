package queue

import (
	"bytes"
	"slices"

	"github.com/batonlock/baton/internal/varint"
)

// A waitList is the waiters on a name, in order. Joining at the back and leaving
// at the front take constant time. A waiter's record never changes, so the list
// also keeps their encoding, and a long queue is not encoded or decoded afresh
// for each hand-over.
type waitList struct {
	list []*waiter
	byID map[string]*waiter

	encoding []byte // of list[:encoded]
	encoded  int
}

type waiter struct {
	Record
	size int // of its part of waitList.encoding
}

// first returns nil if nobody waits.
func (l *waitList) first() *waiter {
	if len(l.list) == 0 {
		return nil
	}
	return l.list[0]
}

func (l *waitList) add(r Record) *waiter {
	if l.byID == nil {
		l.byID = map[string]*waiter{}
	}
	w := &waiter{Record: r}
	l.list, l.byID[r.Claim.ID] = append(l.list, w), w
	return w
}

func (l *waitList) removeFirst() {
	w := l.list[0]
	delete(l.byID, w.Claim.ID)
	l.list[0], l.list = nil, l.list[1:]
	if l.encoded > 0 {
		l.encoding, l.encoded = l.encoding[w.size:], l.encoded-1
	}
}

func (l *waitList) remove(id string) {
	switch w := l.byID[id]; {
	case w == nil:
	case w == l.first():
		l.removeFirst()
	default:
		l.removeFunc(func(other *waiter) bool { return other == w })
	}
}

func (l *waitList) removeFunc(gone func(*waiter) bool) {
	before := len(l.list)
	l.list = slices.DeleteFunc(l.list, func(w *waiter) bool {
		if !gone(w) {
			return false
		}
		delete(l.byID, w.Claim.ID)
		return true
	})
	if len(l.list) < before {
		l.encoding, l.encoded = nil, 0
	}
}

func (l *waitList) encode(out *varint.Writer) {
	for ; l.encoded < len(l.list); l.encoded++ {
		w, start := l.list[l.encoded], len(l.encoding)
		w.encode((*varint.Writer)(&l.encoding))
		w.size = len(l.encoding) - start
	}
	out.Int(int64(len(l.list)))
	*out = append(*out, l.encoding...)
}

// decode replaces the list. If the new one is this one, less some at the front
// and plus some at the back, it only decodes those at the back.
func (l *waitList) decode(in *varint.Reader, name string) {
	n := in.Len()
	if n == 0 {
		*l = waitList{}
		return
	}
	peek := *in
	first := l.byID[peek.Text()] // a record starts with its id
	for first != nil && l.first() != first {
		l.removeFirst()
	}
	if first == nil || first.Claim.Name != name || l.encoded != len(l.list) || l.encoded > n || !bytes.HasPrefix(in.Rest, l.encoding) {
		*l = waitList{}
	}
	in.Rest = in.Rest[len(l.encoding):]

	start := in.Rest
	for ; l.encoded < n && in.Err == nil; l.encoded++ {
		before := len(in.Rest)
		r := decodeRecord(in, name)
		if l.byID[r.Claim.ID] != nil {
			in.Err = varint.ErrMalformed
		}
		l.add(r).size = before - len(in.Rest)
	}
	l.encoding = append(l.encoding, start[:len(start)-len(in.Rest)]...)
}
