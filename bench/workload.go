package main

import (
	"crypto/rand"
	"fmt"
	"math"
	mathrand "math/rand/v2"
	"strings"
	"time"
)

// workload is what the callers do. A cycle is: lock, hold, unlock, pause.
type workload struct {
	clients     int
	callersEach int
	unequal     bool // the clients have shares of 1, 3, 5, 7... of all the callers
	names       naming
	nameLength  int           // 20 bytes, unless this is more
	modes       []mode        // that each caller goes through; none means exclusive
	hold, pause time.Duration // a pause is random, from half to one and a half times this
	// rate, if set, is how many cycles start each second, at random times, whether or not earlier ones have ended.
	rate int
	// fresh gives each cycle a new name. Java reuses its names.
	fresh bool
	// paced measures the speed of the median cycle alone, leaving out the pause.
	paced   bool
	stretch int // samples last this many times as long, where forming the queue would be much of one
}

// naming returns the names, by number, that a caller locks in step, over and over.
type naming func(caller int) []int

func distinctNames(caller int) []int { return []int{caller} }

func oneName(int) []int { return []int{0} }

// skewedNames sends a fifth of the cycles to 8 hot names, and the rest to names that no other caller uses.
func skewedNames(caller int) []int {
	random := mathrand.New(mathrand.NewPCG(uint64(caller), 0))
	names := make([]int, 50)
	for i := range names {
		if names[i] = 100*(caller+1) + i; random.IntN(5) == 0 {
			names[i] = random.IntN(8)
		}
	}
	return names
}

// mode follows the name in a step. Bench.java has the same modes and weights.
type mode string

const (
	writing   mode = ""
	reading   mode = "#read"
	onePermit mode = "#permit"

	permitLimit = 10
	capacity    = 1_000_000 // of a resource: the weights of its holders must fit in it
)

func splitStep(text string) (string, mode) {
	if i := strings.IndexByte(text, '#'); i >= 0 {
		return text[:i], mode(text[i:])
	}
	return text, writing
}

func (m mode) weight() int64 {
	switch m {
	case reading:
		return 1
	case onePermit:
		return capacity / permitLimit
	}
	return capacity
}

// plan is one run of a workload with every choice made, so that Go and Java only have to follow it.
type plan struct {
	duration, hold, pause time.Duration
	fresh, paced          bool
	rate                  int
	steps                 [][]string // by caller, the names that it locks one after another
	clientOf              []int      // by caller; Java deals them round the clients
}

// plan uses names that no earlier run can have left held.
func (w workload) plan(duration time.Duration) plan {
	run := rand.Text()[:8]
	steps, clientOf := make([][]string, w.clients*w.callersEach), make([]int, w.clients*w.callersEach)
	for caller := range steps {
		if clientOf[caller] = caller % w.clients; w.unequal {
			clientOf[caller] = int(math.Sqrt(float64(caller*w.clients) / float64(w.callersEach)))
		}
		names := w.names(caller)
		for i := range max(len(names), len(w.modes)) {
			text := fmt.Sprintf("%s:%0*d", run, max(w.nameLength, 20)-len(run)-1, names[i%len(names)])
			if len(w.modes) > 0 {
				text += string(w.modes[(caller+i)%len(w.modes)])
			}
			steps[caller] = append(steps[caller], text)
		}
	}
	return plan{duration, w.hold, w.pause, w.fresh, w.paced, w.rate, steps, clientOf}
}
