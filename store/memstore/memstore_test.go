package memstore

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/drivertest"
)

func (s *Store) size() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.queues) + len(s.values)
}

func harness() drivertest.Harness {
	return drivertest.Harness{
		Strict:   true,
		NewStore: func(*testing.T) driver.Store { return New() },
		Litter:   func(_ *testing.T, s driver.Store) int { return s.(*Store).size() },
		Delete: func(_ *testing.T, store driver.Store, name string) {
			s := store.(*Store)
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.queues, name)
		},
	}
}

func TestConformanceOnAFakeClock(t *testing.T) {
	h := harness()
	h.Wrap = synctest.Test
	drivertest.Run(t, h)
}

func TestConformanceOnTheRealClock(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for real leases")
	}
	drivertest.Run(t, harness())
}

// A checker is a Listener that only hears Check.
type checker struct {
	driver.Listener
	check func()
}

func (c checker) Check(string) { c.check() }

func TestListenerIsNotCalledUnderTheMutex(t *testing.T) {
	s, called := New(), false
	session := s.Open(checker{check: func() {
		if called = s.mu.TryLock(); called {
			s.mu.Unlock()
		}
	}})
	c := driver.Claim{Name: "job", ID: "A", Life: time.Minute}
	if _, err := session.Acquire(t.Context(), c, false); err != nil {
		t.Fatal(err)
	}
	if err := session.Revoke(t.Context(), c, true); err != nil || !called {
		t.Fatalf("the listener found the mutex free: %v; error %v", called, err)
	}
}

func TestLockThatNobodyComesBackToIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New()
		c := baton.New(s)
		if _, err := c.Lock(t.Context(), "job", baton.TTL(time.Minute)); err != nil {
			t.Fatal(err)
		}
		if err := c.Close(); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute + sweepEvery + 1)
		if s.size() != 0 || len(s.listeners) != 0 {
			t.Fatalf("%d locks and %d listeners are left", s.size(), len(s.listeners))
		}
	})
}
