package filestore

import (
	"os"
	"testing"
	"time"

	"github.com/batonlock/baton"
)

// rebooted returns the store as the next boot sees it, with the wall clock moved.
func rebooted(s *Store, shift time.Duration) *Store {
	next, start := *s, time.Now()
	next.boot += "+"
	next.uptime = func() time.Duration { return time.Since(start) }
	next.wall = func() time.Time { return s.wall().Add(shift) }
	return &next
}

func TestReboot(t *testing.T) {
	for _, test := range []struct {
		name        string
		shift, left time.Duration
	}{
		{"soon", 10 * time.Minute, 50 * time.Minute},
		{"late", 2 * time.Hour, 0},
		{"clock went back", -1000 * time.Hour, time.Hour},
	} {
		t.Run(test.name, func(t *testing.T) {
			ctx, s := t.Context(), must(New(t.TempDir()))
			before := baton.New(s)
			must(before.Lock(ctx, "leased", baton.Lease(time.Hour)))
			must(before.Lock(ctx, "ttl", baton.TTL(time.Hour)))
			last := must(before.Lock(ctx, "minimum", baton.HoldAtLeast(time.Hour))).Fence()
			check(before.Close())
			waiter, _ := open(t, s)
			must(waiter.Acquire(ctx, claim("leased", "W"), true))

			next := rebooted(s, test.shift)
			after := client(t, next)
			if fence := must(after.TryLock(ctx, "leased")).Fence(); fence <= last {
				t.Errorf("fence %d follows %d", fence, last)
			}
			session, _ := open(t, next)
			for _, name := range []string{"ttl", "minimum"} {
				var left time.Duration
				for _, e := range must(session.Inspect(ctx, name)).Holders {
					left = max(e.Left, e.MinHold)
				}
				if left > test.left || left < test.left-time.Minute {
					t.Errorf("the %s hold has %v left, want %v", name, left, test.left)
				}
			}
		})
	}
}

func TestFencesRiseBeyondTheFirstReservation(t *testing.T) {
	s := must(New(t.TempDir()))
	later := *s
	later.uptime = func() time.Duration { return uptime() + 100*time.Hour }
	var last int64
	for _, store := range []*Store{s, &later, rebooted(s, -time.Hour)} {
		h := must(client(t, store).TryLock(t.Context(), "n"))
		if h.Fence() <= last {
			t.Errorf("fence %d follows %d", h.Fence(), last)
		}
		last = h.Fence()
		check(h.Unlock(t.Context()))
	}
}

func TestWallClockStepChangesNothing(t *testing.T) {
	for _, step := range []time.Duration{-48 * time.Hour, 48 * time.Hour} {
		s := must(New(t.TempDir()))
		h := must(client(t, s).Lock(t.Context(), "n"))
		stepped := *s
		stepped.wall = func() time.Time { return time.Now().Add(step) }
		c := client(t, &stepped)
		_, err := c.TryLock(t.Context(), "n")
		wantErr(t, err, baton.ErrBusy)
		check(h.Unlock(t.Context()))
		if fence := must(c.TryLock(t.Context(), "n")).Fence(); fence <= h.Fence() {
			t.Errorf("fence %d follows %d", fence, h.Fence())
		}
	}
}

func TestTornFileIsAFreeLock(t *testing.T) {
	s := must(New(t.TempDir()))
	session, _ := open(t, s)
	must(session.Acquire(t.Context(), claim("n", "A"), false))
	path := s.dir.join(queueFile("n"))
	whole := must(os.ReadFile(path))
	for n := range whole {
		zeroed := make([]byte, len(whole))
		copy(zeroed, whole[:min(n, len(whole)-4)]) // the last three bytes are zero anyway
		for _, torn := range [][]byte{whole[:n], zeroed} {
			check(os.WriteFile(path, torn, 0o600))
			if status, err := session.Acquire(t.Context(), claim("n", "B"), false); err != nil || status.Fence == 0 {
				t.Fatalf("with the file %q: %+v, %v", torn, status, err)
			}
		}
	}
}

// A writer that dies before it writes the header must leave the old value whole.
func TestWriteSparesTheOldValue(t *testing.T) {
	d := must(openDirectory(t.TempDir()))
	var old []byte
	for i, size := range []int{10, 10, 10, 11, 5000, 3, 9000, 9000, 1, 9001} {
		value := make([]byte, size)
		for j := range value {
			value[j] = byte(i + 1)
		}
		c := must(d.lock(t.Context(), "f", 0))
		check(c.read(nil))
		before := must(os.ReadFile(d.join("f")))
		check(c.write(value, false))
		c.unlock()
		file := must(os.ReadFile(d.join("f")))
		copy(file[:headerSize], before)
		check(os.WriteFile(d.join("interrupted"), file, 0o600))
		if got := must(d.peek("interrupted")); old != nil && string(got) != string(old) {
			t.Fatalf("write %d damaged the value before it", i)
		}
		if old = must(d.peek("f")); string(old) != string(value) {
			t.Fatalf("write %d was not read back", i)
		}
	}
}

func TestLockOnAReplacedFileDoesNotCount(t *testing.T) {
	d := must(openDirectory(t.TempDir()))
	stale, info, err := d.openOrCreate("f")
	check(err)
	check(os.Remove(d.join("f")))
	defer must(d.lock(t.Context(), "f", 0)).unlock()
	check(lockFile(stale))
	if c := must(d.verify(stale, info)); c != nil {
		c.unlock()
		t.Error("two callers have the lock of one name")
	}
}
