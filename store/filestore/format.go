package filestore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/embedded"
)

// The format is described in docs/embedded.md. Any change needs a new version.
const (
	magic       = "baton\x00"
	version     = 1
	headerSize  = 20
	maxFileSize = 64 << 20

	never = math.MinInt64 // stands for the zero time
)

// modes is indexed by the number that stands for a mode on disk.
var modes = []driver.Mode{driver.Exclusive, driver.Shared, driver.Permit}

var errMalformed = errors.New("malformed contents")

func header(value []byte, offset int) []byte {
	h := binary.BigEndian.AppendUint16([]byte(magic), version)
	h = binary.BigEndian.AppendUint32(h, uint32(offset))
	h = binary.BigEndian.AppendUint32(h, uint32(len(value)))
	return binary.BigEndian.AppendUint32(h, crc32.ChecksumIEEE(value))
}

// unframe finds the value in a file. An empty or torn file has none.
func unframe(file []byte) (value []byte, offset int, err error) {
	rest, ours := bytes.CutPrefix(file, []byte(magic))
	if !ours || len(rest) < 2 {
		return nil, 0, nil
	}
	v := binary.BigEndian.Uint16(rest)
	if v > version {
		return nil, 0, fmt.Errorf("format version %d, and this baton knows only version %d", v, version)
	}
	if len(file) < headerSize || v != version {
		return nil, 0, nil
	}
	start := uint64(binary.BigEndian.Uint32(rest[2:]))
	end := start + uint64(binary.BigEndian.Uint32(rest[6:]))
	if start < headerSize || start == end || end > uint64(len(file)) || crc32.ChecksumIEEE(file[start:end]) != binary.BigEndian.Uint32(rest[10:]) {
		return nil, 0, nil
	}
	return file[start:end], int(start), nil
}

// A snapshot is the value of a queue's file. The times in its queue are uptimes
// of the boot in its stamp.
type snapshot struct {
	stamp
	name  string
	queue embedded.Queue
}

func (s stamp) encode() []byte {
	var w writer
	w.text(s.boot)
	w.time(s.now)
	w.time(s.wall)
	return w
}

func (s *snapshot) encode() []byte {
	const usualRecord = 160
	w := slices.Grow(writer(s.stamp.encode()), len(s.name)+usualRecord*(1+len(s.queue.Holders)+len(s.queue.Waiters)))
	w.text(s.name)
	w.records(s.queue.Holders)
	w.records(s.queue.Waiters)
	w.number(int64(len(s.queue.Sessions)))
	for _, id := range slices.Sorted(maps.Keys(s.queue.Sessions)) {
		w.text(id)
		w.time(s.queue.Sessions[id])
	}
	return w
}

func decodeSnapshot(value []byte) (s snapshot, err error) {
	r := newReader(value)
	s.boot, s.now, s.wall, s.name = r.text(), r.time(), r.time(), r.text()
	s.queue.Holders, s.queue.Waiters = r.records(), r.records()
	for n := r.length(); n > 0 && !r.bad; n-- {
		if s.queue.Sessions == nil {
			s.queue.Sessions = map[string]time.Time{}
		}
		id := r.text()
		s.queue.Sessions[id] = r.time()
	}
	for _, records := range [][]embedded.Record{s.queue.Holders, s.queue.Waiters} {
		for i := range records {
			records[i].Claim.Name = s.name
		}
	}
	return s, r.finish()
}

func (v reservation) encode() []byte {
	var w writer
	w.text(v.boot)
	w.number(v.base)
	w.number(v.ceiling)
	return w
}

func decodeReservation(value []byte) (reservation, error) {
	r := newReader(value)
	v := reservation{boot: r.text(), base: r.number(), ceiling: r.number()}
	return v, r.finish()
}

type writer []byte

func (w *writer) number(n int64) { *w = binary.AppendVarint(*w, n) }

func (w *writer) text(s string) {
	w.number(int64(len(s)))
	*w = append(*w, s...)
}

func (w *writer) time(t time.Time) {
	if t.IsZero() {
		w.number(never)
	} else {
		w.number(int64(t.Sub(origin))) // saturates, where UnixNano would wrap
	}
}

func (w *writer) flag(set bool) {
	if set {
		w.number(1)
	} else {
		w.number(0)
	}
}

func (w *writer) records(records []embedded.Record) {
	w.number(int64(len(records)))
	for i := range records {
		r, c := &records[i], &records[i].Claim
		w.text(c.ID)
		w.text(r.Session)
		w.text(c.Owner.Host)
		w.number(int64(c.Owner.PID))
		w.text(c.Owner.Label)
		w.number(int64(slices.Index(modes, c.Mode)))
		w.number(int64(c.Permits))
		w.number(int64(c.Limit))
		w.number(int64(c.Life))
		w.flag(c.Fixed)
		w.number(int64(c.MinHold))
		w.number(c.Fence)
		w.number(r.Ticket)
		w.time(r.Since)
		w.time(r.Deadline)
		w.time(r.NotBefore)
		w.flag(r.Revoked)
	}
}

// A reader returns zeros for what it cannot read, and reports that in finish.
type reader struct {
	rest  []byte
	whole string // texts are cut from this one copy
	bad   bool
}

func newReader(value []byte) reader { return reader{rest: value, whole: string(value)} }

func (r *reader) finish() error {
	if r.bad || len(r.rest) > 0 {
		return errMalformed
	}
	return nil
}

func (r *reader) number() int64 {
	n, size := binary.Varint(r.rest)
	if size <= 0 {
		r.bad = true
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

func (r *reader) within(n int64, most int) int {
	if n < 0 || n > int64(most) {
		r.bad = true
		return 0
	}
	return int(n)
}

func (r *reader) length() int {
	n := r.number()
	return r.within(n, len(r.rest))
}

func (r *reader) text() string {
	n := r.length()
	s := r.whole[len(r.whole)-len(r.rest):][:n]
	r.rest = r.rest[n:]
	return s
}

func (r *reader) time() time.Time {
	if n := r.number(); n != never {
		return origin.Add(time.Duration(n))
	}
	return time.Time{}
}

func (r *reader) flag() bool { return r.within(r.number(), 1) == 1 }

func (r *reader) records() (records []embedded.Record) {
	const fields = 17 // each takes a byte at least
	n := r.within(r.number(), len(r.rest)/fields)
	if n > 0 {
		records = make([]embedded.Record, 0, n+1) // room for one who joins
	}
	for ; n > 0 && !r.bad; n-- {
		var rec embedded.Record
		c := &rec.Claim
		c.ID, rec.Session = r.text(), r.text()
		c.Owner = driver.Owner{Host: r.text(), PID: int(r.number()), Label: r.text()}
		c.Mode = modes[r.within(r.number(), len(modes)-1)]
		c.Permits, c.Limit = int(r.number()), int(r.number())
		c.Life, c.Fixed, c.MinHold = time.Duration(r.number()), r.flag(), time.Duration(r.number())
		c.Fence, rec.Ticket = r.number(), r.number()
		rec.Since, rec.Deadline, rec.NotBefore, rec.Revoked = r.time(), r.time(), r.time(), r.flag()
		records = append(records, rec)
	}
	return records
}
