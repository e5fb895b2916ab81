// Package release takes claims out of a store in the background, through any
// outage, with a bounded number of goroutines.
package release

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	// Interval is the time between rounds of retries.
	Interval = 200 * time.Millisecond
	// maxWorkers bounds the first attempts in flight, and also the retries.
	maxWorkers = 64
	// maxUnconfirmed bounds the releases of claims that the store may never have had, of
	// which an outage can make any number. The oldest are kept, since their requests are
	// the likeliest to have arrived. The rest are bounded by what the store has accepted.
	maxUnconfirmed = 1 << 14
)

// Never is when a claim lapses whose deadline is unknown.
var Never = time.Unix(1<<40, 0)

// A Func is driver.Session's Release.
type Func func(ctx context.Context, c driver.Claim, how driver.Leave) error

// A Retrier is safe for concurrent use. It has no goroutine while it has no work.
type Retrier struct {
	release Func
	open    context.Context
	shut    context.CancelFunc

	mu          sync.Mutex
	pending     map[key]*job
	unconfirmed int
	// New jobs have their own workers, so that they need not wait for old ones
	// whose server is down.
	fresh, failed workQueue
	round         *time.Timer // set while a round of retries is due
}

type key struct{ name, id string }

type workQueue struct {
	jobs    []*job
	workers int
}

type job struct {
	claim driver.Claim
	how   driver.Leave
	until time.Time
	tried chan struct{}
	// unconfirmed says that it counts towards maxDoubtful.
	unconfirmed bool
}

// New returns a Retrier that calls release.
func New(release Func) *Retrier {
	r := &Retrier{release: release, pending: map[key]*job{}}
	r.open, r.shut = context.WithCancel(context.Background())
	return r
}

// Add releases the claim at once, and then again until the store has answered or
// until has come, when the claim lapses anyway. The channel is closed once the first
// attempt has ended, or if there will be none.
func (r *Retrier) Add(c driver.Claim, how driver.Leave, until time.Time) (tried <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if j := r.pending[key{c.Name, c.ID}]; j != nil {
		j.how = driver.Leave{Unused: j.how.Unused && how.Unused, Unsure: j.how.Unsure || how.Unsure}
		if until.After(j.until) {
			j.until = until
		}
		return j.tried
	}
	j := &job{claim: c, how: how, until: until, tried: make(chan struct{}), unconfirmed: c.Fence == 0 && how.Unsure}
	if r.pending == nil || j.unconfirmed && r.unconfirmed == maxUnconfirmed {
		close(j.tried)
		return j.tried
	}
	if j.unconfirmed {
		r.unconfirmed++
	}
	r.pending[key{c.Name, c.ID}] = j
	if r.fresh.jobs = append(r.fresh.jobs, j); r.fresh.workers < maxWorkers {
		r.fresh.workers++
		go r.work(&r.fresh)
	}
	return j.tried
}

// Has reports whether the claim's release is not done.
func (r *Retrier) Has(name, id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pending[key{name, id}] != nil
}

// Len returns how many releases are not done.
func (r *Retrier) Len() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.pending)
}

// work serves a queue until that is empty. A retry that fails also ends it, and goes
// to the back, so each job gets its turn and an outage costs little.
func (r *Retrier) work(l *workQueue) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer func() { l.workers-- }()
	for len(l.jobs) > 0 {
		j := l.jobs[0]
		l.jobs[0], l.jobs = nil, l.jobs[1:]
		how := j.how
		r.mu.Unlock()
		err := r.release(r.open, j.claim, how)
		r.mu.Lock()
		if l == &r.fresh {
			close(j.tried)
		}
		if r.pending == nil {
			return
		}
		// Add may have asked for more meanwhile.
		if !Unsettled(j.claim, err) && how == j.how {
			r.forget(j)
			continue
		}
		r.failed.jobs = append(r.failed.jobs, j)
		if r.round == nil {
			r.round = time.AfterFunc(Interval, r.retry)
		}
		if l == &r.failed {
			return
		}
	}
}

// Unsettled reports whether a release that ended with err may have left the claim in
// the store, and is worth repeating. A claim with no fence that the store refuses for
// good was refused when it was made, too.
func Unsettled(c driver.Claim, err error) bool {
	gone := err == nil || errors.Is(err, driver.ErrNotHeld) || errors.Is(err, driver.ErrLost)
	return !gone && (c.Fence != 0 || errors.Is(err, driver.ErrUnavailable))
}

func (r *Retrier) forget(j *job) {
	delete(r.pending, key{j.claim.Name, j.claim.ID})
	if j.unconfirmed {
		r.unconfirmed--
	}
}

// retry starts a round. Each worker that fails asks for the next.
func (r *Retrier) retry() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.round = nil
	now, live := time.Now(), r.failed.jobs[:0]
	for _, j := range r.failed.jobs {
		if now.Before(j.until) {
			live = append(live, j)
		} else {
			r.forget(j)
		}
	}
	clear(r.failed.jobs[len(live):])
	r.failed.jobs = live
	for range min(len(live), maxWorkers-r.failed.workers) {
		r.failed.workers++
		go r.work(&r.failed)
	}
}

// Close waits for the first attempts until ctx ends, and then gives everything up.
func (r *Retrier) Close(ctx context.Context) {
	r.mu.Lock()
	var attempts []chan struct{}
	for _, j := range r.pending {
		attempts = append(attempts, j.tried)
	}
	r.mu.Unlock()
	for _, tried := range attempts {
		select {
		case <-tried:
		case <-ctx.Done():
		}
	}

	r.shut()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, j := range r.fresh.jobs {
		close(j.tried)
	}
	r.pending, r.fresh.jobs, r.failed.jobs = nil, nil, nil
	if r.round != nil {
		r.round.Stop()
	}
}
