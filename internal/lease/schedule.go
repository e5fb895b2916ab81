package lease

import "container/heap"

// A schedule is a heap of leases, by when each next needs attention.
type schedule []*Lease

// An entry is a lease's part of the schedule.
type entry struct {
	renewAt      instant
	checkAskedAt instant // when the store last asked for a check
	due          instant // the earlier of renewAt and the lease's end, when it was last moved
	slot         int     // one more than its index; zero if it is not in the schedule
}

func (s *schedule) add(l *Lease) {
	l.due = min(l.renewAt, instant(l.ends.Load()))
	heap.Push(s, l)
}

func (s *schedule) move(l *Lease, renewAt instant) {
	if l.slot != 0 {
		l.renewAt, l.due = renewAt, min(renewAt, instant(l.ends.Load()))
		heap.Fix(s, l.slot-1)
	}
}

func (s *schedule) remove(l *Lease) {
	if l.slot != 0 {
		heap.Remove(s, l.slot-1)
	}
}

func (s schedule) Len() int           { return len(s) }
func (s schedule) Less(i, j int) bool { return s[i].due < s[j].due }

func (s schedule) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].slot, s[j].slot = i+1, j+1
}

func (s *schedule) Push(x any) {
	l := x.(*Lease)
	*s = append(*s, l)
	l.slot = len(*s)
}

func (s *schedule) Pop() any {
	last := len(*s) - 1
	l := (*s)[last]
	(*s)[last], l.slot = nil, 0
	*s = (*s)[:last]
	return l
}
