package filestore

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/drivertest"
	"github.com/batonlock/baton/internal/testenv"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func client(t *testing.T, s *Store) *baton.Client {
	c := baton.New(s)
	t.Cleanup(func() { check(c.Close()) })
	return c
}

// litter returns the files other than the one that is meant to last.
func litter(s *Store) []string {
	return slices.DeleteFunc(must(s.dir.files()), func(file string) bool { return file == fenceFile })
}

func TestClientsTakeTurns(t *testing.T) {
	s := must(New(t.TempDir()))
	counter := filepath.Join(t.TempDir(), "counter")
	check(os.WriteFile(counter, nil, 0o600))
	var wg sync.WaitGroup
	for range 4 {
		c := baton.New(s)
		wg.Go(func() {
			defer func() { check(c.Close()) }()
			for range 25 {
				err := c.Do(t.Context(), "n", func(context.Context, *baton.Hold) error {
					data, err := os.ReadFile(counter)
					time.Sleep(100 * time.Microsecond)
					return errors.Join(err, os.WriteFile(counter, append(data, '.'), 0o600))
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if n := len(must(os.ReadFile(counter))); n != 100 {
		t.Errorf("counted %d, want 100", n)
	}
	if files := litter(s); len(files) > 0 {
		t.Errorf("left %v", files)
	}
}

func count(s *Store, suffix string) int {
	return len(slices.DeleteFunc(litter(s), func(file string) bool { return !strings.HasSuffix(file, suffix) }))
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for end := time.Now().Add(20 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

// heard is a Listener that collects ids, and "all" for CheckAll.
type heard chan string

func (h heard) Granted(id string, _ int64, _ time.Duration) { h.Check(id) }
func (h heard) CheckAll()                                   { h.Check("all") }
func (h heard) CheckName(name string)                       { h.Check(name) }

func (h heard) Check(id string) {
	select {
	case h <- id:
	default:
	}
}

func open(t *testing.T, s *Store) (driver.Session, heard) {
	h := make(heard, 16)
	session := s.Open(h)
	t.Cleanup(func() { check(session.Close()) })
	return session, h
}

func claim(name, id string) driver.Claim { return driver.Claim{Name: name, ID: id, Life: time.Hour} }

func TestConformance(t *testing.T) {
	testenv.Slow(t, "it waits for real leases")
	t.Parallel()
	drivertest.Run(t, drivertest.Harness{
		Strict:   true,
		NewStore: func(t *testing.T) driver.Store { return must(New(t.TempDir())) },
		Litter:   func(_ *testing.T, s driver.Store) int { return count(s.(*Store), queueSuffix) },
		Delete: func(_ *testing.T, s driver.Store, name string) {
			c := must(s.(*Store).dir.lock(context.Background(), queueFile(name), patience))
			defer c.unlock()
			check(c.remove(false))
		},
	})
}

func TestExpiredHoldsThatNobodyAsksForAreSwept(t *testing.T) {
	s := must(New(t.TempDir()))
	past := *s
	past.uptime = func() time.Duration { return uptime() - 2*time.Hour }
	old, _ := open(t, &past)
	abandon := func() {
		for _, name := range []string{"a", "b", "c"} {
			must(old.Acquire(t.Context(), claim(name, "X"), false))
		}
	}
	other := s.dir.join("notes.txt")
	check(os.WriteFile(other, nil, 0o600))
	draft := s.dir.tempPath()
	check(os.WriteFile(draft, nil, 0o600))
	check(os.Chtimes(draft, time.Time{}, time.Now().Add(-2*tempLife)))
	want := []string{queueFile("live"), "notes.txt"}
	slices.Sort(want)
	swept := func() bool { return slices.Equal(slices.Sorted(slices.Values(litter(s))), want) }

	abandon()
	session, _ := open(t, s)
	must(session.Acquire(t.Context(), claim("live", "X"), false))
	check(session.Close())
	if !swept() {
		t.Fatalf("after a Close there are %v, want %v", litter(s), want)
	}

	abandon()
	busy := sweeper{due: time.Now()}
	defer busy.finish(s)
	busy.startIfDue(s)
	eventually(t, "the background sweep", swept)
}

func TestBadDirectory(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	check(os.WriteFile(file, nil, 0o600))
	for _, dir := range []string{"", file} {
		if _, err := New(dir); err == nil || !strings.Contains(err.Error(), dir) {
			t.Errorf("New(%q) gave %v", dir, err)
		}
	}
}
