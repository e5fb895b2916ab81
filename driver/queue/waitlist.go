package queue

import (
	"bytes"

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
	size int // of its part of waitList.encoding; zero if it has none yet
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
		l.removeFunc(func(other *waiter, _ []byte) bool { return other == w })
	}
}

// removeFunc calls gone for each waiter in turn, with its encoding if it has one.
func (l *waitList) removeFunc(gone func(w *waiter, encoding []byte) bool) {
	rest, kept := l.encoding, 0
	l.encoding = l.encoding[:0]
	for _, w := range l.list {
		encoding := rest[:w.size]
		rest = rest[w.size:]
		if !gone(w, encoding) {
			l.list[kept], l.encoding = w, append(l.encoding, encoding...)
			kept++
			continue
		}
		delete(l.byID, w.Claim.ID)
		if w.size > 0 {
			l.encoded--
		}
	}
	clear(l.list[kept:])
	l.list = l.list[:kept]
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

// decode replaces the list. It only decodes the waiters that have joined since.
func (l *waitList) decode(in *varint.Reader, name string) {
	n := in.Len()
	peek := *in
	first := l.byID[string(peek.Bytes())] // a record starts with its id
	if n == 0 || first == nil || first.Claim.Name != name {
		*l = waitList{}
	}
	for len(l.list) > 0 && l.first() != first {
		l.removeFirst()
	}
	if l.encoded != len(l.list) || l.encoded > n || !bytes.HasPrefix(in.Rest, l.encoding) {
		// Some have left from the middle.
		rest, kept := in.Rest, 0
		l.removeFunc(func(_ *waiter, encoding []byte) bool {
			if len(encoding) == 0 || kept == n || !bytes.HasPrefix(rest, encoding) {
				return true
			}
			rest, kept = rest[len(encoding):], kept+1
			return false
		})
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
