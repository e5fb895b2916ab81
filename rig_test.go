package baton

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batonlock/baton/internal/faulty"
	"github.com/batonlock/baton/store/memstore"
)

const (
	job = "job"
	ms  = time.Millisecond
	// usable is what a holder gets of the default lease.
	usable = 14830 * ms
)

// A rig is a store on a fake clock, with the client under test on a link that
// can fail, and a rival on one that cannot.
type rig struct {
	*testing.T
	store  *memstore.Store
	link   *faulty.Store
	client *Client
	rival  *Client
	start  time.Time
}

func simulate(t *testing.T, test func(*rig), opts ...ClientOption) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, store: memstore.New(), start: time.Now()}
		r.link = faulty.Wrap(r.store)
		r.client, r.rival = New(r.link, opts...), New(r.store)
		defer func() {
			r.is(errors.Join(r.client.Close(), r.rival.Close()), nil)
			time.Sleep(time.Minute) // for requests that a fault still has
		}()
		test(r)
	})
}

// is demands that err match every one of wants.
func (r *rig) is(err error, wants ...error) {
	r.Helper()
	for _, want := range wants {
		if !errors.Is(err, want) {
			r.Fatalf("at %v: got error %v, want %v", time.Since(r.start), err, want)
		}
	}
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// at demands that the clock read d.
func (r *rig) at(d time.Duration) {
	r.Helper()
	equal(r, "time", time.Since(r.start), d)
}

// pass lets d go by, and everything that is then due happen.
func (*rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) lock(c *Client, opts ...Option) *Hold {
	r.Helper()
	h, err := c.Lock(r.Context(), job, opts...)
	r.is(err, nil)
	return h
}

func (r *rig) live(h *Hold) {
	r.Helper()
	r.is(context.Cause(h.Context()), nil)
}

func (r *rig) lostAt(h *Hold, d time.Duration) {
	r.Helper()
	select {
	case <-h.Context().Done():
	case <-time.After(time.Hour):
	}
	equal(r, "cause", context.Cause(h.Context()), ErrLost)
	r.at(d)
}

func (r *rig) claims() int {
	r.Helper()
	info, err := r.rival.Inspect(r.Context(), job)
	r.is(err, nil)
	return len(info.Holders) + len(info.Waiters)
}

// queue puts the client in the queue, and returns a function that awaits the result.
func (r *rig) queue(ctx context.Context, opts ...Option) func() (*Hold, error) {
	var h *Hold
	done := make(chan error, 1)
	go func() {
		var err error
		h, err = r.client.Lock(ctx, job, opts...)
		done <- err
	}()
	synctest.Wait()
	return func() (*Hold, error) {
		err := <-done
		return h, err
	}
}

func (r *rig) granted(result func() (*Hold, error)) *Hold {
	r.Helper()
	h, err := result()
	r.is(err, nil)
	return h
}

func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.Context(), d)
	r.Cleanup(cancel)
	return ctx
}

func errorOf[T any](_ T, err error) error { return err }

// forgotten demands that the client keep nothing of its past claims.
func (r *rig) forgotten(c *Client) {
	r.Helper()
	equal(r, "waiters, leases and releases", [...]int{c.waiters.Len(), c.leases.Len(), c.releases.Len()}, [3]int{})
}
