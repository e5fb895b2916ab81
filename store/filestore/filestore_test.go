package filestore

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/batonlock/baton"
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
