package main

import (
	"crypto/rand"
	"fmt"
	"time"
)

// workload is what the callers do. A cycle is: lock, hold, unlock, pause.
type workload struct {
	clients     int
	callersEach int
	names       naming
	hold, pause time.Duration
	stretch     int // samples last this many times as long, where forming the queue would be much of one
}

// naming returns the names, by number, that a caller locks in turn, over and over.
type naming func(caller int) []int

func distinctNames(caller int) []int { return []int{caller} }

func oneName(int) []int { return []int{0} }

// plan is one run of a workload with every choice made, so that Go and Java only have to follow it.
type plan struct {
	duration, hold, pause time.Duration
	turns                 [][]string // by caller, the names that it locks in turn; callers are dealt round the clients
}

// plan uses names that no earlier run can have left held.
func (w workload) plan(duration time.Duration) plan {
	run := rand.Text()[:8]
	turns := make([][]string, w.clients*w.callersEach)
	for caller := range turns {
		for _, n := range w.names(caller) {
			turns[caller] = append(turns[caller], fmt.Sprintf("%s:%d", run, n))
		}
	}
	return plan{duration, w.hold, w.pause, turns}
}
