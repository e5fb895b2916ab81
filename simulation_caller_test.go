package baton

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	permitLimit = 2
	// lateness is what a call may take beyond its bound, to clean up.
	lateness = 25 * ms
	// longestTry is the bound of a call that only the store's timeouts limit.
	longestTry = 20 * longestRequest
)

// An exclusionChecker checks each new hold against those that came before it.
type exclusionChecker struct {
	mu    sync.Mutex
	holds []*witnessed
}

type witnessed struct {
	*Hold
	name string
	// work derives from the hold's context, so only a timer or a call can end it.
	work context.Context
	ttl  bool
	mode atomic.Int32
	// excused marks a hold that is about to be ended from elsewhere without warning.
	excused atomic.Bool
}

// id is the token, without the end of the turn that showing it brings.
func (h *witnessed) id() string { return h.claim.lease.ID() }

func (h *witnessed) live() bool { return h.work.Err() == nil && !h.excused.Load() }

func (c *caller) admit(hold *Hold, name string, terms *request) *witnessed {
	w := c.world
	h := &witnessed{Hold: hold, name: name, ttl: terms.ttl}
	var cancel context.CancelFunc
	h.work, cancel = context.WithCancel(hold.Context())
	w.t.Cleanup(cancel)
	h.mode.Store(int32(terms.mode))
	c.latest.Store(hold)
	w.grants.Add(1)
	w.mu.Lock()
	earlier := w.holds
	w.holds = append(w.holds, h)
	w.mu.Unlock()

	permits := map[string]bool{h.id(): true}
	for _, old := range earlier {
		if old.name != name {
			continue
		}
		if old.id() == h.id() { // a re-entry or a resumption
			h.ttl = old.ttl
			h.excused.Store(h.excused.Load() || old.excused.Load())
			continue
		}
		switch mode := driver.Mode(old.mode.Load()); {
		case mode == driver.Permit && terms.mode == mode:
			if old.live() {
				permits[old.id()] = true
			}
		case mode == driver.Shared && terms.mode == mode:
		case old.live() && h.live():
			w.errorf("fences %d and %d of %q are both live", old.Fence(), hold.Fence(), name)
		case old.Fence() >= hold.Fence() && h.live():
			w.errorf("fence %d of %q follows %d", hold.Fence(), name, old.Fence())
		}
	}
	if len(permits) > permitLimit && h.live() {
		w.errorf("%d permits of %q are live", len(permits), name)
	}
	return h
}

// sameClaim calls do for the hold, its re-entries and its resumptions.
func (w *world) sameClaim(h *witnessed, do func(*witnessed)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, other := range w.holds {
		if other.id() == h.id() {
			do(other)
		}
	}
}

// A caller is one goroutine of a client's program.
type caller struct {
	*member
	random *rand.Rand
}

func (c *caller) run() {
	for time.Sleep(upTo(c.random, time.Second)); time.Since(c.world.start) < worldLife; time.Sleep(upTo(c.random, 4*time.Second)) {
		c.lock(context.Background(), 0)
	}
}

// A request is a random set of options.
type request struct {
	opts []Option
	mode driver.Mode
	ttl  bool
	wait time.Duration // negative for no limit
}

func (c *caller) request() *request {
	random := c.random
	life := pick(random, 100*ms, time.Second, 4*time.Second, driver.DefaultLease)
	r := &request{
		mode: pick(random, driver.Exclusive, driver.Exclusive, driver.Shared, driver.Permit),
		ttl:  random.IntN(3) == 0,
		wait: pick(random, -1, -1, 0, 1+upTo(random, time.Second), upTo(random, 5*time.Second)),
	}
	term := Lease(life)
	if r.ttl {
		term = TTL(pick(random, life, time.Hour, time.Hour))
	}
	r.opts = []Option{
		Label(c.label), term, pick(random, nil, Reentrant()),
		pick(random, nil, nil, nil, Grace(life/3), HoldAtLeast(life/2), HoldAtMost(life)),
		map[driver.Mode]Option{driver.Shared: Shared(), driver.Permit: Permits(1, permitLimit)}[r.mode],
	}
	if r.wait >= 0 {
		r.opts = append(r.opts, Wait(r.wait))
	}
	return r
}

// lock takes some locks in one of the API's ways, works under them, and unlocks.
func (c *caller) lock(parent context.Context, depth int) {
	r, name, began := c.request(), pick(c.random, worldNames...), time.Now()
	ctx, cancel := context.WithTimeout(parent, pick(c.random, upTo(c.random, 50*ms), upTo(c.random, 10*time.Second), 10*time.Second))
	defer cancel()
	if c.random.IntN(4) == 0 {
		defer time.AfterFunc(upTo(c.random, 2*time.Second), cancel).Stop()
	}
	var ended atomic.Pointer[time.Time]
	defer context.AfterFunc(ctx, func() { ended.Store(new(time.Now())) })()
	ctx = lockingContext{ctx, c.member}
	answered := func(err error) bool {
		if at := ended.Load(); at != nil && time.Since(*at) > lateness {
			c.world.errorf("a call returned %v after its context ended: %v", time.Since(*at), err)
		}
		if took := time.Since(began); r.wait > 0 && took > max(r.wait, time.Second)+lateness {
			c.world.errorf("a call with Wait(%v) took %v: %v", r.wait, took, err)
		}
		return c.checkAcquire(ctx, err)
	}

	switch c.random.IntN(8) {
	case 6:
		if h, err := c.Lock(ctx, name, append(r.opts, When(c.condition(name)))...); answered(err) {
			c.work(h.Context(), c.admit(h, name, r), depth)
			c.unlock(ctx, h.Context(), h.Unlock)
		}
	case 7:
		c.once(ctx, name)
	case 0, 1:
		if h, err := c.Lock(ctx, name, r.opts...); answered(err) {
			c.work(h.Context(), c.admit(h, name, r), depth)
			c.unlock(ctx, h.Context(), h.Unlock)
		}
	case 2, 3:
		ran := false
		err := c.Do(ctx, name, func(ctx context.Context, h *Hold) error {
			ran = answered(nil)
			c.work(ctx, c.admit(h, name, r), depth)
			return nil
		}, r.opts...)
		if ran {
			c.checkUnlock(err)
		} else {
			answered(err)
		}
	case 4:
		names := []string{name, pick(c.random, worldNames...), pick(c.random, worldNames...)}
		if g, err := c.LockAll(ctx, names, r.opts...); answered(err) {
			var h *witnessed
			for _, name := range names {
				h = c.admit(g.Hold(name), name, r)
			}
			c.work(g.Context(), h, depth)
			c.unlock(ctx, g.Context(), g.Unlock)
		}
	default:
		err := c.Lead(ctx, name, func(ctx context.Context, h *Hold) error {
			c.work(ctx, c.admit(h, name, r), depth)
			return nil
		}, r.opts...)
		c.checkKnown(err)
	}
}

// work uses a hold in random ways, also after it has ended.
func (c *caller) work(ctx context.Context, h *witnessed, depth int) {
	for range c.random.IntN(4) {
		began, other := time.Now(), pick(c.random, c.world.members...)
		switch c.random.IntN(15) {
		case 12, 13, 14:
			c.increment(ctx, h)
		case 0, 1, 2:
			if depth < 2 {
				c.lock(ctx, depth+1)
			}
			continue
		case 3:
			c.checkKnown(h.Extend(ctx, pick(c.random, time.Second, time.Hour)))
		case 4:
			c.downgrade(ctx, h)
		case 5:
			_, err := other.Inspect(ctx, h.name)
			c.checkKnown(err)
			for _, err := range other.List(ctx, "") {
				c.checkKnown(err)
			}
		case 6:
			c.force(ctx, other, h)
		case 7:
			c.handOff(other, h)
		case 8:
			time.Sleep(max(min(time.Until(h.Deadline()), 4*time.Second), 0)) // to wake with its timers
		default:
			time.Sleep(upTo(c.random, 3*time.Second))
		}
		if took := time.Since(began); took > longestTry {
			c.world.errorf("a call under a hold took %v", took)
		}
	}
	if slices.ContainsFunc(c.world.earlier(h), func(old *witnessed) bool { return old.id() == h.id() }) {
		c.world.reentries.Add(1)
	}
}

func (w *world) earlier(h *witnessed) []*witnessed {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.holds[:slices.Index(w.holds, h)]
}

func (c *caller) downgrade(ctx context.Context, h *witnessed) {
	// Readers may come in before the call returns. If it is refused, less is checked.
	c.world.sameClaim(h, func(h *witnessed) { h.mode.CompareAndSwap(int32(driver.Exclusive), int32(driver.Shared)) })
	c.checkKnown(h.Downgrade(ctx))
}

func (c *caller) force(ctx context.Context, by *member, h *witnessed) {
	opts := []ForceOption{IfFence(h.Fence())}
	now := c.random.IntN(3) == 0
	if now {
		opts = append(opts, Now())
	}
	if now || h.ttl {
		c.world.sameClaim(h, func(h *witnessed) { h.excused.Store(true) })
	}
	_, err := by.ForceUnlock(ctx, h.name, opts...)
	c.checkKnown(err)
}

// handOff has a client end the hold by its token, as a worker does that is sent one.
func (c *caller) handOff(to *member, h *witnessed) {
	ctx := context.Background()
	resumed, err := to.Resume(ctx, h.name, h.Token())
	if c.checkKnown(err); err == nil {
		c.world.resumes.Add(1)
		c.admit(resumed, h.name, &request{mode: driver.Mode(h.mode.Load())})
		time.Sleep(upTo(c.random, 2*time.Second))
	}
	c.world.sameClaim(h, func(h *witnessed) { h.excused.Store(true) })
	if err == nil {
		c.checkUnlock(resumed.Unlock(ctx))
	} else {
		c.checkKnown(to.Unlock(ctx, h.name, h.Token()))
	}
}

// unlock calls release once, or twice at the same time.
func (c *caller) unlock(ctx, held context.Context, release func(context.Context) error) {
	began, lost := time.Now(), errors.Is(context.Cause(held), ErrLost)
	var calls sync.WaitGroup
	for range 1 + c.random.IntN(2) {
		calls.Go(func() {
			err := release(ctx)
			if c.checkUnlock(err); lost && !errors.Is(err, ErrLost) {
				c.world.errorf("Unlock of a lost hold gave %v", err)
			}
			if held.Err() == nil {
				c.world.errorf("a context outlasts its Unlock")
			}
		})
	}
	if calls.Wait(); time.Since(began) > longestTry {
		c.world.errorf("Unlock took %v", time.Since(began))
	}
}

func matchesAny(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// checkAcquire reports whether the call succeeded.
func (c *caller) checkAcquire(ctx context.Context, err error) bool {
	switch c.checkKnown(err); {
	case matchesAny(err, ErrLost, ErrUnreleased), errors.Is(err, ErrBusy) && errors.Is(err, ErrUnavailable):
		c.world.errorf("an acquire gave %v", err)
	case matchesAny(err, context.Canceled, context.DeadlineExceeded) && ctx.Err() == nil:
		c.world.errorf("an acquire blames a context that is live: %v", err)
	case errors.Is(err, ErrBusy):
		c.world.busy.Add(1)
	case errors.Is(err, ErrUnavailable):
		c.world.outages.Add(1)
	}
	return err == nil
}

func (c *caller) checkUnlock(err error) {
	switch {
	case errors.Is(err, ErrUnreleased):
		c.world.unreleased.Add(1)
	case errors.Is(err, ErrLost):
		c.world.losses.Add(1)
	case err != nil:
		c.world.errorf("an unlock gave %v, as if the work had not run", err)
	}
}

func (c *caller) checkKnown(err error) {
	if err != nil && !matchesAny(err, ErrBusy, ErrLost, ErrNotHeld, ErrUnavailable, ErrUnsafe, ErrDeadlock, ErrClosed,
		ErrInvalid, errDenied, context.Canceled, context.DeadlineExceeded) {
		c.world.errorf("an error of no known kind: %v", err)
	}
}
