package main

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/batonlock/baton/driver"
)

// permitLimit is the limit of every semaphore.
const permitLimit = 3

// now reads the host's monotonic clock, which all processes share.
func now() time.Duration {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts); err != nil {
		panic(err)
	}
	return time.Duration(ts.Nano())
}

// A hold is a span throughout which a hold's context was live: from when Lock had
// returned to a reading of the clock after which Err was still nil. A client that
// is killed or paused thus reports less than it held, and never more. A TTL hold also
// lasts for as long as Extend has promised, whatever becomes of its client.
type hold struct {
	Client, Worker int
	Name           string
	Mode           driver.Mode
	Permits        int
	Fence          int64
	Asked          time.Duration // when Lock was called
	From, To       time.Duration
	Lag            time.Duration // see lagMeter
	Lost           bool          // its context ended before it was unlocked
	Over           bool          // its work is done
	Extended       bool          // an Extend succeeded
	// Read is the counter in the lock's value, and Wrote says that SetValue then reported raising it.
	Counted, Wrote bool
	Read           int64
	Uneven         bool // it had waited for the counter to be even
	// Promised is until when a TTL hold was extended, or when it was given up, if sooner.
	Promised time.Duration
	// StillHeld, if set, is when the store had the hold though Unlock had succeeded at Released.
	Released, StillHeld time.Duration
}

func (h hold) end() time.Duration { return max(h.To, h.Promised) }

func (h hold) String() string {
	mode := h.Mode.String()
	if h.Mode == driver.Permit {
		mode = fmt.Sprintf("%d of %d permits", h.Permits, permitLimit)
	}
	return fmt.Sprintf("client %d.%d, %s, fence %d, %.6f to %.6f", h.Client, h.Worker, mode, h.Fence, h.From.Seconds(), h.end().Seconds())
}

type holdID struct {
	client, worker int
	from           time.Duration
}

// A history has the last report of each hold. It is safe for concurrent use.
type history struct {
	mu     sync.Mutex
	holds  map[holdID]hold
	newest map[string]hold // by name, the last report of a hold that went on
	began  time.Duration   // the start of the latest hold
}

func newHistory() *history {
	return &history{holds: map[holdID]hold{}, newest: map[string]hold{}}
}

func (y *history) add(h hold) {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.holds[holdID{h.Client, h.Worker, h.From}] = h
	y.began = max(y.began, h.From)
	if !h.Over {
		y.newest[h.Name] = h
	}
}

func (y *history) all() []hold {
	y.mu.Lock()
	defer y.mu.Unlock()
	return slices.Collect(maps.Values(y.holds))
}

func (y *history) grantedSince(t time.Duration) bool {
	y.mu.Lock()
	defer y.mu.Unlock()
	return y.began > t
}

// lastHolder returns the client that was last seen holding name, or else client 0.
func (y *history) lastHolder(name string) int {
	y.mu.Lock()
	defer y.mu.Unlock()
	return y.newest[name].Client
}
