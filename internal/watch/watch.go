// Package watch follows locks and values in a store. All who follow one key share its reads,
// so a thousand waiting callers cost the store no more than one.
package watch

import (
	"context"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/resend"
)

const (
	// slowPoll makes up for a hint that is lost.
	slowPoll = 10 * time.Second
	// fastPoll is the pace without hints, and pollShare what each key adds to it.
	fastPoll, pollShare = 100 * time.Millisecond, 5 * time.Millisecond
)

// A Reading is what a store said of a key.
type Reading struct {
	Value driver.Value // if the key has a kind
	Queue driver.Queue // if not
	Err   error
	// Hinted is set, and nothing else, if the store has only hinted at a change so far.
	Hinted bool
}

// A Hub has the keys that one client follows. It is safe for concurrent use.
type Hub struct {
	// Open ends when the client closes. Watcher may be nil.
	Open    context.Context
	Watcher driver.Watcher
	Read    func(context.Context, driver.Key) Reading

	mu      sync.Mutex
	pollers map[string]*poller // by the key's id
	running sync.WaitGroup     // the pollers, also those that have been stopped
}

// A poller is the goroutine that reads one key. Hub.mu guards its fields.
type poller struct {
	hint      chan struct{}
	stop      context.CancelFunc
	followers int
	unwatched bool // the store may have forgotten the watch

	begun, ended int // reads
	latest       Reading
	next         chan struct{} // closed when latest is replaced or a hint comes
	hints        int
}

// A Follower is one goroutine's subscription to a key.
type Follower struct {
	hub    *Hub
	id     string
	poller *poller
	seen   int // the number of the last read that it has had, or must not have
	// hints is how many the poller had at the last Peek.
	hints  int
	peeked bool
}

// Follow starts to follow k, until Stop. If fresh is set, it gets no reading that began before.
func (h *Hub) Follow(k driver.Key, fresh bool) *Follower {
	id := k.ID()
	h.mu.Lock()
	defer h.mu.Unlock()
	f, known := h.pollers[id]
	if !known {
		if f = (&poller{hint: make(chan struct{}, 1), next: make(chan struct{})}); h.pollers == nil {
			h.pollers = map[string]*poller{}
		}
		var ctx context.Context
		ctx, f.stop = context.WithCancel(h.Open)
		h.pollers[id] = f
		if ctx.Err() == nil {
			h.running.Go(func() { h.run(ctx, k, f) })
		}
	}
	follower := &Follower{hub: h, id: id, poller: f}
	if f.followers++; fresh && known {
		follower.seen = f.begun
		f.wake()
	}
	return follower
}

// Stop must be called once.
func (f *Follower) Stop() {
	f.hub.mu.Lock()
	f.poller.followers--
	last := f.poller.followers == 0
	if last {
		delete(f.hub.pollers, f.id)
	}
	f.hub.mu.Unlock()
	if last {
		f.poller.stop()
	}
}

// Next returns the latest reading that it has not returned yet, and waits for one if need be. It
// returns false if ctx ends, the client closes or timeUp yields first.
func (f *Follower) Next(ctx context.Context, timeUp <-chan time.Time) (Reading, bool) {
	for {
		f.hub.mu.Lock()
		ended, latest, next, hints := f.poller.ended, f.poller.latest, f.poller.next, f.poller.hints
		f.hub.mu.Unlock()
		if ended > f.seen {
			f.seen = ended
			return latest, true
		} else if f.peeked && hints > f.hints {
			f.hints = hints
			return Reading{Hinted: true}, true
		}
		select {
		case <-next:
			continue
		case <-timeUp:
		case <-ctx.Done():
		case <-f.hub.Open.Done():
		}
		return Reading{}, false
	}
}

// Peek returns the latest reading, if there is one and it has no error. From then on Next also
// returns the store's hints, which are a round trip ahead of their readings.
func (f *Follower) Peek() (Reading, bool) {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	f.hints, f.peeked = f.poller.hints, true
	return f.poller.latest, f.poller.ended > 0 && f.poller.latest.Err == nil
}

// Drain returns when no read is under way. Open must have ended, so that none can start.
func (h *Hub) Drain() {
	h.mu.Lock()
	h.pollers = nil // taking mu has waited for any Follow that could still start a poller
	h.mu.Unlock()
	h.running.Wait()
}

// Len returns how many keys are followed.
func (h *Hub) Len() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.pollers)
}

// Check is that of driver.Listener.
func (h *Hub) Check(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if f := h.pollers[id]; f != nil {
		f.wake()
		close(f.next)
		f.hints, f.next = f.hints+1, make(chan struct{})
	}
}

// CheckAll is that of driver.Listener.
func (h *Hub) CheckAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, f := range h.pollers {
		f.unwatched = true
		f.wake()
	}
}

func (f *poller) wake() {
	select {
	case f.hint <- struct{}{}:
	default:
	}
}

// run watches before it reads, so that no change falls between the two.
func (h *Hub) run(ctx context.Context, k driver.Key, f *poller) {
	var watch driver.Watch
	var watchEnds time.Time
	for {
		h.mu.Lock()
		f.begun++
		renew, pause := f.unwatched || watch.Once || !time.Now().Before(watchEnds), min(fastPoll+time.Duration(len(h.pollers))*pollShare, slowPoll)
		f.unwatched = false
		h.mu.Unlock()
		if renew && h.Watcher != nil {
			var err error
			asked := time.Now()
			if watch, err = h.Watcher.Watch(ctx, k); err != nil {
				watch = driver.Watch{} // the read has an error of its own, if that matters
			}
			watchEnds = asked.Add(watch.For)
		}
		r := h.Read(ctx, k)
		if ctx.Err() != nil {
			return
		}
		h.mu.Lock()
		close(f.next)
		f.ended, f.latest, f.next = f.begun, r, make(chan struct{})
		h.mu.Unlock()

		if r.Err != nil {
			pause, watchEnds = max(pause, resend.OutagePoll), time.Time{}
		} else if watch.For > 0 {
			pause = min(time.Until(watchEnds), slowPoll)
		}
		for _, holder := range r.Queue.Holders {
			for _, left := range []time.Duration{holder.Left, holder.MinHold} {
				if left > 0 {
					pause = min(pause, left+time.Millisecond) // an expiry sends no hint
				}
			}
		}
		select {
		case <-f.hint:
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}
