package interop

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/batonlock/baton"
)

// An actor uses one lock in one way, from Go or from Java. Any error fails the test.
type actor interface {
	begin()             // starts to wait for the lock
	granted() time.Time // ends that wait, and returns when the lock came
	lock()
	try() bool
	fence() int64
	unlock() time.Time // returns the time just before the release
}

type goActor struct {
	t      *testing.T
	client *baton.Client
	name   string
	opts   []baton.Option

	waiting sync.WaitGroup
	hold    *baton.Hold
	err     error
	at      time.Time
}

func (a *goActor) begin() {
	a.waiting.Go(func() {
		a.hold, a.err = a.client.Lock(a.t.Context(), a.name, append(a.opts, baton.Wait(patience))...)
		a.at = time.Now()
	})
}

func (a *goActor) granted() time.Time {
	a.waiting.Wait()
	must(a.t, a.err)
	return a.at
}

func (a *goActor) lock() {
	a.begin()
	a.granted()
}

func (a *goActor) try() bool {
	hold, err := a.client.TryLock(a.t.Context(), a.name, a.opts...)
	if errors.Is(err, baton.ErrBusy) {
		return false
	}
	must(a.t, err)
	a.hold = hold
	return true
}

func (a *goActor) fence() int64 { return a.hold.Fence() }

func (a *goActor) unlock() time.Time {
	before := time.Now()
	must(a.t, a.hold.Unlock(a.t.Context()))
	return before
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantFree(t *testing.T, a actor) {
	t.Helper()
	if !a.try() {
		t.Fatalf("%T was refused", a)
	}
}

func wantBusy(t *testing.T, actors ...actor) {
	t.Helper()
	for _, a := range actors {
		if a.try() {
			t.Fatalf("%T got a lock that is held", a)
		}
	}
}

// together runs subtests at once, whatever -parallel says, since they mostly sleep.
func together[C any](t *testing.T, cases map[string]C, test func(*testing.T, C)) {
	var running sync.WaitGroup
	defer running.Wait()
	for name, c := range cases {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, c) }) })
	}
}
