package zkstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	// callWait is how long a call waits for servers that answer nothing at all.
	callWait = 5 * time.Second
	// maxOperations is enough operations to fill every shared transaction in flight.
	maxOperations = maxInFlight * maxShared
)

// A semaphore bounds one class of operations. go-zookeeper heeds no context,
// so an operation that its caller has given up on runs on, and keeps its slot. That
// bounds what an outage can pile up.
type semaphore chan struct{}

// limits keep a crowd of new claims from delaying those that the client has.
type limits struct {
	arrivals semaphore // the first Acquire of a claim, and inspection
	claims   semaphore // whatever moves a queue along
	renewals semaphore
}

func newLimits() limits {
	return limits{make(semaphore, maxOperations), make(semaphore, maxOperations), make(semaphore, maxOperations)}
}

// A lastHeard is when a server last answered any of a client's conns. It tells
// a busy ensemble from a silent one.
type lastHeard struct {
	epoch time.Time
	at    atomic.Int64 // since epoch
}

func (h *lastHeard) record()            { h.at.Store(int64(time.Since(h.epoch))) }
func (h *lastHeard) ago() time.Duration { return time.Since(h.epoch) - time.Duration(h.at.Load()) }

// call runs op once l has room, and waits for it until ctx ends or the servers
// have been silent for callWait. A conn that alone is silent fails its requests by
// itself. An op that is given up on keeps track of what it did. If op never began, the
// error matches driver.ErrNotSent.
func call[T any](ctx context.Context, s *session, l semaphore, op func() (T, error)) (T, error) {
	var result, none T
	var err error
	done, silence := make(chan struct{}), time.NewTimer(callWait)
	defer silence.Stop()
	for slot := l; ; {
		var cause error
		select {
		case slot <- struct{}{}:
			slot = nil
			go func() {
				defer close(done)
				result, err = op()
				<-l
			}()
			continue
		case <-done:
			return result, s.store.classify(err)
		case <-ctx.Done():
			cause = ctx.Err()
		case <-silence.C:
			if left := callWait - s.heard.ago(); left > 0 {
				silence.Reset(left)
				continue
			}
			cause = errSilent
		}
		switch {
		case slot != nil:
			return none, fmt.Errorf("%w: %w", driver.ErrNotSent, cause)
		case errors.Is(cause, errSilent):
			return none, driver.Unavailable(cause)
		}
		return none, cause
	}
}

// runParallel runs a few of the jobs at a time, and waits for all.
func runParallel(jobs []func()) { runLimited(16, jobs) }

// runLimited runs up to n of the jobs at a time, and waits for all.
func runLimited(n int, jobs []func()) {
	var running sync.WaitGroup
	var taken atomic.Int64
	work := func() {
		for i := taken.Add(1); i <= int64(len(jobs)); i = taken.Add(1) {
			jobs[i-1]()
		}
	}
	for range min(n, len(jobs)) - 1 {
		running.Go(work)
	}
	work()
	running.Wait()
}
