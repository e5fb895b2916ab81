package baton

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/acquire"
	"github.com/batonlock/baton/internal/resend"
	"github.com/batonlock/baton/internal/watch"
)

// signalLife is far longer than a waiting caller can go without reading the signal.
const signalLife = time.Minute

var errConditionFalse = fmt.Errorf("%w: its condition does not hold", ErrBusy)

// When makes a call return the lock only once test, which runs under it, is true. While that
// is false the caller holds nothing, and sleeps until a [Hold.Broadcast]. It also tests again
// once in each lease, or 15 seconds if that is less, in case a holder died before it could
// broadcast. An error from test ends the call. [Wait] bounds all of that, and gives [ErrBusy].
func When(test func(ctx context.Context, h *Hold) (bool, error)) Option {
	return func(o *options) {
		if o.when = test; test == nil {
			o.refuse("When: the test is nil")
		}
	}
}

// Broadcast has all who sleep in [When] on this name test again, once this hold has ended.
// Only an exclusive hold can do that.
func (h *Hold) Broadcast(ctx context.Context) error {
	return failed("broadcast", h.Name(), h.write(ctx, signalValue, nil, signalLife))
}

// A conditionWaiter is a call that has a condition.
type conditionWaiter struct {
	client  *Client
	name    string
	options *options
	began   time.Time

	signals *watch.Follower // from its first test that was false
	seen    *driver.Version // of the signal, before its last test; nil if it could not be read
}

// lockWhen is observed as one wait, however often it tests.
func (c *Client) lockWhen(ctx context.Context, name string, opts []Option, o *options) (*Hold, error) {
	if c.observer == nil || c.heldUnder(ctx, name) != nil {
		return c.awaitCondition(ctx, name, opts, o)
	}
	observation, held := c.observer.Waiting(ctx, name, o.mode.String()), false
	h, err := (*Hold)(nil), errPanicked
	defer func() {
		if err != nil {
			observation.Failed(err)
		} else if !held { // Held has panicked
			leaveAll([]*Hold{h})
		}
	}()
	if h, err = c.awaitCondition(ctx, name, opts, o); err == nil {
		h.claim.startObserving(observation)
		held = true
	}
	return h, err
}

func (c *Client) awaitCondition(ctx context.Context, name string, opts []Option, o *options) (*Hold, error) {
	if err := c.usableForValues(name); err != nil {
		return nil, failed("lock", name, err)
	}
	s := &conditionWaiter{client: c, name: name, options: o, began: time.Now()}
	defer func() {
		if s.signals != nil {
			s.signals.Stop()
		}
	}()
	var spent time.Duration
	opts = append(slices.Clip(opts), func(o *options) { o.when, o.spent, o.unobserved = nil, spent, true })
	// From the second attempt on, spent is not zero, which says that the store has answered.
	for ; ; spent = max(time.Since(s.began), 1) {
		var holds [1]*Hold
		if err := c.lock(ctx, []string{name}, holds[:], opts, o.wait); err != nil {
			return nil, err
		}
		ready, err := s.test(ctx, holds[0])
		if ready {
			holds[0].ctx.Store(nil) // one that the test has made would not end with ctx, as that of Do must
			return holds[0], nil
		} else if err == nil {
			err = s.sleep(ctx)
		}
		if err != nil {
			return nil, failed("lock", name, err)
		}
	}
}

// test gives the hold back unless it returns true.
func (s *conditionWaiter) test(ctx context.Context, h *Hold) (ready bool, err error) {
	defer func() {
		if !ready { // also after a panic
			s.giveBack(ctx, h)
		}
	}()
	bounded := ctx
	if wait := s.options.wait; wait > 0 { // like a first request, a test has a second at least
		var cancel context.CancelFunc
		bounded, cancel = context.WithDeadline(ctx, s.began.Add(max(wait, acquire.FirstRequestWait)))
		defer cancel()
	}
	testing := newHoldContext(new(atomic.Pointer[holdContext]), bounded, true, []*Hold{h})
	defer testing.end(nil)
	ready, err = s.options.when(testing, h)
	switch ended := h.ended(); {
	case errors.Is(ended, ErrLost):
		s.seen = nil // the answer is worthless, so it tests again soon
		s.follow(ctx, false)
		return false, nil
	case err != nil && bounded.Err() != nil && ctx.Err() == nil:
		return false, fmt.Errorf("%w: its condition was still being tested: %w", ErrBusy, err)
	case err != nil || ended != nil:
		return false, cmp.Or(err, ended)
	case ready:
		return true, nil
	case h != &h.claim.first:
		return false, fmt.Errorf("%w: the condition is false, and this context holds the lock", ErrDeadlock)
	case s.options.wait == 0:
		return false, errConditionFalse
	}
	s.follow(ctx, true)
	return false, nil
}

// follow follows the signal. Noting its version while the lock is held is what loses no wake-up.
func (s *conditionWaiter) follow(ctx context.Context, held bool) {
	if s.signals == nil {
		if s.signals = s.client.watches.Follow(driver.Key{Name: s.name, Kind: signalValue}, false); held {
			s.signals.Next(ctx, s.after(time.Second))
		}
	}
	if r, ok := s.signals.Peek(); ok && held {
		s.seen = &r.Value.Version
	}
}

// after is time.After, cut short by the end of the call's Wait.
func (s *conditionWaiter) after(d time.Duration) <-chan time.Time {
	if s.options.wait > 0 {
		d = min(d, s.options.wait-time.Since(s.began))
	}
	return time.After(d)
}

// giveBack releases a hold with no minimum, and waits for that only while the call has time.
func (s *conditionWaiter) giveBack(ctx context.Context, h *Hold) {
	if last, _ := h.leave(); !last {
		return
	}
	r, released := h.claim.beginRelease(), make(chan struct{})
	r.unused = true
	go func() {
		defer close(released)
		r.send(ctx)
		r.settle()
		_ = r.report() // a release that fails is retried
	}()
	select {
	case <-released:
		return
	case <-s.after(resend.Limit):
	case <-ctx.Done():
	}
	select {
	case <-released:
	case <-time.After(acquire.CleanUpWait):
	}
}

// sleep returns nil when it is time to test again.
func (s *conditionWaiter) sleep(ctx context.Context) error {
	// Tests are aligned with the wall clock, so that callers wake together and can share a turn.
	every := min(max(s.options.Life, time.Second), driver.DefaultLease)
	if s.seen == nil {
		every = time.Second
	}
	timeUp := s.after(time.Until(time.Now().Truncate(every).Add(every)))
	for s.options.wait != 0 {
		r, ok := s.signals.Next(ctx, timeUp)
		if ok && errors.Is(r.Err, ErrUnsupported) {
			return r.Err
		} else if !ok || r.Hinted || r.Err == nil && (s.seen == nil || *s.seen != r.Value.Version) {
			break
		}
	}
	switch wait := s.options.wait; {
	case s.client.open.Err() != nil:
		return ErrClosed
	case ctx.Err() != nil || wait >= 0 && time.Since(s.began) >= wait:
		return resend.Because(errConditionFalse, ctx.Err())
	}
	return nil
}
