// Package varint reads and writes the fields of stored queues and lock files.
// Numbers and flags are zigzag varints, texts start with their length, and
// times are nanoseconds since 1970.
package varint

import (
	"encoding/binary"
	"errors"
	"math"
	"time"
)

// never stands for the zero time.
const never = math.MinInt64

var epoch = time.Unix(0, 0)

// ErrMalformed is the error for bytes that no Writer made.
var ErrMalformed = errors.New("malformed contents")

// A Writer appends fields to itself.
type Writer []byte

func (w *Writer) Int(n int64) { *w = binary.AppendVarint(*w, n) }

func (w *Writer) Text(s string) {
	w.Int(int64(len(s)))
	*w = append(*w, s...)
}

func (w *Writer) Time(t time.Time) {
	if t.IsZero() {
		w.Int(never)
	} else {
		w.Int(int64(t.Sub(epoch))) // saturates, where UnixNano would wrap
	}
}

func (w *Writer) Bool(set bool) {
	if set {
		w.Int(1)
	} else {
		w.Int(0)
	}
}

// A Reader consumes fields from Rest. It returns zeros for what it cannot read,
// and reports that in Err.
type Reader struct {
	Rest []byte
	Err  error
}

// Finish returns an error unless all of the input was read, and was well formed.
func (r *Reader) Finish() error {
	if len(r.Rest) > 0 {
		return ErrMalformed
	}
	return r.Err
}

func (r *Reader) Int() int64 {
	n, size := binary.Varint(r.Rest)
	if size <= 0 {
		r.Err = ErrMalformed
		return 0
	}
	r.Rest = r.Rest[size:]
	return n
}

// UpTo reads a number that must be between zero and most.
func (r *Reader) UpTo(most int) int { return r.within(r.Int(), most) }

// Len reads the length of a text or a list.
func (r *Reader) Len() int {
	n := r.Int()
	return r.within(n, len(r.Rest)) // each element takes a byte at least
}

func (r *Reader) within(n int64, most int) int {
	if n < 0 || n > int64(most) {
		r.Err = ErrMalformed
		return 0
	}
	return int(n)
}

func (r *Reader) Text() string { return string(r.Bytes()) }

// Bytes reads a text without copying it.
func (r *Reader) Bytes() []byte {
	n := r.Len()
	b := r.Rest[:n]
	r.Rest = r.Rest[n:]
	return b
}

func (r *Reader) Time() time.Time {
	if n := r.Int(); n != never {
		return epoch.Add(time.Duration(n))
	}
	return time.Time{}
}

func (r *Reader) Bool() bool { return r.UpTo(1) == 1 }
