package queue

import (
	"slices"
	"strings"
	"time"

	"github.com/batonlock/baton/internal/times"
	"github.com/batonlock/baton/internal/varint"
)

// deadlines is a set of ids that each lapse at some time. Its bounds spare most
// steps a pass over the set.
type deadlines struct {
	list             []deadline // sorted by id
	earliest, latest time.Time  // no deadline lies outside these
	spare            []deadline // memory for the next decode
}

type deadline struct {
	id string
	at time.Time
}

func (d *deadlines) find(id string) (int, bool) {
	return slices.BinarySearchFunc(d.list, id, func(e deadline, id string) int { return strings.Compare(e.id, id) })
}

// of returns zero if id is not in the set.
func (d *deadlines) of(id string) time.Time {
	if i, ok := d.find(id); ok {
		return d.list[i].at
	}
	return time.Time{}
}

func (d *deadlines) has(id string) bool {
	_, ok := d.find(id)
	return ok
}

func (d *deadlines) set(id string, at time.Time) {
	d.include(at)
	if i, ok := d.find(id); ok {
		d.list[i].at = at
	} else {
		d.list = slices.Insert(d.list, i, deadline{id, at})
	}
}

// include widens the bounds for a deadline that is about to be added.
func (d *deadlines) include(at time.Time) {
	if len(d.list) == 0 {
		d.earliest, d.latest = at, at
	}
	d.earliest, d.latest = times.Earlier(d.earliest, at), times.Later(d.latest, at)
}

// expire removes the ids that have lapsed, and reports whether there were any.
func (d *deadlines) expire(now time.Time) bool {
	before := len(d.list)
	if before == 0 || d.earliest.After(now) {
		return false
	}
	d.list = slices.DeleteFunc(d.list, func(e deadline) bool { return !e.at.After(now) })
	d.earliest = d.latest
	for _, e := range d.list {
		d.earliest = times.Earlier(d.earliest, e.at)
	}
	return len(d.list) < before
}

func (d *deadlines) encode(out *varint.Writer) {
	out.Int(int64(len(d.list)))
	for _, e := range d.list {
		out.Text(e.id)
		out.Time(e.at)
	}
}

// decode replaces the set. It allocates only for the ids that are new.
func (d *deadlines) decode(in *varint.Reader) {
	known := d.list
	*d = deadlines{list: d.spare[:0], spare: known}
	for n := in.Len(); n > 0 && in.Err == nil; n-- {
		id, e := in.Bytes(), deadline{at: in.Time()}
		for len(known) > 0 && known[0].id < string(id) {
			known = known[1:]
		}
		if len(known) > 0 && known[0].id == string(id) {
			e.id = known[0].id
		} else {
			e.id = string(id)
		}
		if len(d.list) > 0 && d.list[len(d.list)-1].id >= e.id {
			in.Err = varint.ErrMalformed
		}
		d.include(e.at)
		d.list = append(d.list, e)
	}
}
