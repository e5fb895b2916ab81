package filestore

import (
	"bytes"
	"slices"
	"time"

	"github.com/batonlock/baton/driver/queue"
)

// origin is the time that stands for an uptime of zero.
var origin = time.Unix(0, 0)

// A stamp ties the uptime of one boot to the wall clock.
type stamp struct {
	boot      string
	now, wall time.Time
}

func (s *Store) stamp() stamp {
	return stamp{boot: s.boot, now: origin.Add(s.uptime()), wall: s.wall().Round(0)}
}

// carryOver moves a queue from a former boot to this one. Every process of that
// boot is gone, so only TTL holds and minimum holds stay. The wall clock says how
// much of them has passed; if it has gone back, none has.
func (s *snapshot) carryOver(to stamp) {
	if s.boot == to.boot {
		return
	}
	passed := max(to.wall.Sub(s.wall), 0)
	for i := range s.queue.Holders {
		r := &s.queue.Holders[i]
		if !r.Claim.Fixed {
			r.Deadline = time.Time{}
		}
		for _, t := range []*time.Time{&r.Since, &r.Deadline, &r.NotBefore} {
			if !t.IsZero() {
				*t = to.now.Add(t.Sub(s.now)).Add(-passed)
			}
		}
	}
	s.queue = queue.Queue{Name: s.queue.Name, Holders: s.queue.Holders}
}

// outlivesBoot reports whether the queue must survive a power loss.
func outlivesBoot(q *queue.Queue, now time.Time) bool {
	return slices.ContainsFunc(q.Holders, func(r queue.Record) bool {
		return r.Claim.Fixed && r.Deadline.After(now) || r.NotBefore.After(now)
	})
}

// A cache is what one update of a name leaves for the next, which then decodes and
// encodes only the waiters that are new.
type cache struct {
	snapshot
	read, written []byte // buffers
}

// change runs step on the queue in a locked file. Unless that fails, it saves
// the queue, or removes the file if nothing in it is alive.
func (s *Store) change(f *lockedFile, known *cache, step func(*queue.Queue, time.Time) error) error {
	if err := f.read(known.read); err != nil {
		return err
	}
	if known.read = f.value; f.value == nil {
		known.snapshot = snapshot{}
	} else if err := known.decode(f.value); err != nil {
		return unsafeFile(f.file.Name(), err)
	}
	q, at := &known.queue, s.stamp()
	sameBoot := known.boot == at.boot
	known.carryOver(at)
	durable := outlivesBoot(q, at.now)
	if err := step(q, at.now); err != nil {
		return err
	}
	if !q.Expiry().After(at.now) {
		return f.remove(durable)
	}
	known.stamp = at
	known.written = known.appendTo(known.written[:0])
	_, before, _ := decodeStamp(f.value)
	_, after, _ := decodeStamp(known.written)
	if sameBoot && bytes.Equal(before, after) {
		return nil // only the stamp would change
	}
	return f.write(known.written, durable || outlivesBoot(q, at.now))
}
