package baton

import (
	"container/heap"
	"time"
)

const probeInterval = 500 * time.Millisecond

// A schedule is the client's holds, ordered by when each next needs attention,
// and the one timer that gives it.
type schedule struct {
	holds   holdHeap
	timer   *time.Timer
	firesAt instant // zero if the timer is not set
	probeAt instant // zero if nothing was held at the last tick
}

// due is when the hold must be renewed or ended.
func (k *claim) due() instant { return min(k.renewAt, instant(k.ends.Load())) }

func (s *schedule) add(k *claim, now instant) {
	heap.Push(&s.holds, k)
	if s.probeAt == 0 {
		s.probeAt = now + probeInterval
	}
	s.arm(now)
}

// remove leaves the timer set. An idle tick is cheaper than a reset per hold.
func (s *schedule) remove(k *claim) {
	if k.holding() {
		heap.Remove(&s.holds, k.slot-1)
	}
}

// moved restores the order after a change to the hold's due time.
func (s *schedule) moved(k *claim, now instant) {
	s.holds.fix(k)
	s.arm(now)
}

func (s *schedule) renewBy(k *claim, at, now instant) {
	k.renewAt = min(k.renewAt, at)
	s.moved(k, now)
}

func (s *schedule) arm(now instant) {
	if len(s.holds) == 0 {
		return
	}
	next := s.holds[0]
	at := max(min(next.due(), s.probeAt), 1)
	if s.firesAt != 0 && s.firesAt <= at {
		return
	}
	s.firesAt = at
	if s.timer == nil {
		s.timer = time.AfterFunc(at-now, next.client.tick)
	} else {
		s.timer.Reset(at - now)
	}
}

func (s *schedule) stop() {
	if s.timer != nil {
		s.timer.Stop()
	}
}

// holdHeap implements heap.Interface.
type holdHeap []*claim

func (h *holdHeap) fix(k *claim) { heap.Fix(h, k.slot-1) }

func (h holdHeap) Len() int           { return len(h) }
func (h holdHeap) Less(i, j int) bool { return h[i].due() < h[j].due() }

func (h holdHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot, h[j].slot = i+1, j+1
}

func (h *holdHeap) Push(x any) {
	k := x.(*claim)
	*h = append(*h, k)
	k.slot = len(*h)
}

func (h *holdHeap) Pop() any {
	last := len(*h) - 1
	k := (*h)[last]
	(*h)[last], k.slot = nil, 0
	*h = (*h)[:last]
	return k
}
