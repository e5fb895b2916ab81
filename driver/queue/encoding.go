package queue

import (
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/varint"
)

// modes is indexed by the number that stands for a mode in the encoding.
var modes = []driver.Mode{driver.Exclusive, driver.Shared, driver.Permit}

// AppendBinary appends the queue's encoding to b, and never fails. Equal queues
// have equal encodings, so a store can tell that a step changed nothing.
//
// The encoding is part of the format of lock files, which docs/embedded.md
// describes, and every later release will read it. Tombstones follow the
// sessions, in the same form, if there are any. It has no checksum and no
// version, which are the store's to add.
func (q *Queue) AppendBinary(b []byte) ([]byte, error) {
	out := varint.Writer(b)
	out.Text(q.Name)
	out.Int(int64(len(q.Holders)))
	for i := range q.Holders {
		q.Holders[i].encode(&out)
	}
	q.waiters.encode(&out)
	q.sessions.encode(&out)
	if len(q.tombstones.list) > 0 {
		q.tombstones.encode(&out)
	}
	return out, nil
}

// UnmarshalBinary replaces the queue with the one that data encodes, or with the
// zero Queue if it fails. A long queue decodes much faster into a Queue that has
// an earlier state of it.
func (q *Queue) UnmarshalBinary(data []byte) error {
	in := varint.Reader{Rest: data}
	*q = Queue{Name: in.Text(), waiters: q.waiters, sessions: q.sessions}
	for n := in.Len(); n > 0 && in.Err == nil; n-- {
		q.Holders = append(q.Holders, decodeRecord(&in, q.Name))
	}
	q.waiters.decode(&in, q.Name)
	q.sessions.decode(&in)
	if len(in.Rest) > 0 {
		q.tombstones.decode(&in)
	}
	if err := in.Finish(); err != nil {
		*q = Queue{}
		return fmt.Errorf("decode a queue: %w", err)
	}
	return nil
}

func (r *Record) encode(out *varint.Writer) {
	c := &r.Claim
	out.Text(c.ID)
	out.Text(r.Session)
	out.Text(c.Owner.Host)
	out.Int(int64(c.Owner.PID))
	out.Text(c.Owner.Label)
	out.Int(int64(slices.Index(modes, c.Mode)))
	out.Int(int64(c.Permits))
	out.Int(int64(c.Limit))
	out.Int(int64(c.Life))
	out.Bool(c.Fixed)
	out.Int(int64(c.MinHold))
	out.Int(c.Fence)
	out.Int(r.Ticket)
	out.Time(r.Since)
	out.Time(r.Deadline)
	out.Time(r.NotBefore)
	out.Bool(r.Revoked)
}

func decodeRecord(in *varint.Reader, name string) (r Record) {
	c := &r.Claim
	c.Name, c.ID, r.Session = name, in.Text(), in.Text()
	c.Owner = driver.Owner{Host: in.Text(), PID: int(in.Int()), Label: in.Text()}
	c.Mode = modes[in.UpTo(len(modes)-1)]
	c.Permits, c.Limit = int(in.Int()), int(in.Int())
	c.Life, c.Fixed, c.MinHold = time.Duration(in.Int()), in.Bool(), time.Duration(in.Int())
	c.Fence, r.Ticket = in.Int(), in.Int()
	r.Since, r.Deadline, r.NotBefore, r.Revoked = in.Time(), in.Time(), in.Time(), in.Bool()
	return r
}
