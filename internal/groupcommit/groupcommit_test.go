package groupcommit

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batonlock/baton/driver"
)

// requests submits each item in turn to a store that takes a second to answer, and
// returns the requests and the errors. A caller whose item ends in "!" gives up
// after half a second. Items conflict if they start with the same letter.
func requests(t *testing.T, items ...string) (sent string, errs map[string]error) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		errs = map[string]error{}
		c := New(Config[string]{
			MaxBatch: 3, Room: UpTo(1), Conflicts: func(a, b string) bool { return a[0] == b[0] },
			Commit: func(_ context.Context, batch []string) {
				sent += fmt.Sprint(batch)
				time.Sleep(time.Second)
			},
		})
		for _, item := range items {
			go func() {
				patience := time.Hour
				if strings.HasSuffix(item, "!") {
					patience = time.Second / 2
				}
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				err := c.Do(ctx, item)
				mu.Lock()
				defer mu.Unlock()
				errs[item] = err
			}()
			synctest.Wait()
		}
		time.Sleep(time.Minute)
	})
	return sent, errs
}

func TestItemsShareRequestsInOrder(t *testing.T) {
	if sent, _ := requests(t, "a", "b", "c", "d", "e", "f", "e2", "g"); sent != "[a][b c d][e f][e2 g]" {
		t.Errorf("sent %s", sent)
	}
}

func TestCancelledItemIsDroppedUnlessItIsOnItsWay(t *testing.T) {
	sent, errs := requests(t, "a!", "b!", "b2", "c!")
	if sent != "[a!][b2]" {
		t.Errorf("sent %s", sent)
	}
	for item, dropped := range map[string]bool{"a!": false, "b!": true, "c!": true} {
		err := errs[item]
		if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, driver.ErrUnavailable) || errors.Is(err, driver.ErrNotSent) != dropped {
			t.Errorf("%s: got %v", item, err)
		}
	}
}

func TestRandomCallersGetTheTruthAndLeaveNothing(t *testing.T) {
	for seed := range uint64(50) {
		synctest.Test(t, func(t *testing.T) {
			var inFlight atomic.Int32
			closed := make(chan struct{})
			defer close(closed)
			c := New(Config[*atomic.Int32]{MaxBatch: 4, Room: UpTo(2), Closed: closed, Commit: func(_ context.Context, batch []*atomic.Int32) {
				if inFlight.Add(1) > 2 || len(batch) == 0 || len(batch) > 4 {
					t.Errorf("seed %d: a batch of %d, with %d in flight", seed, len(batch), inFlight.Load())
				}
				time.Sleep(40 * time.Millisecond)
				for _, commits := range batch {
					commits.Add(1)
				}
				inFlight.Add(-1)
			}})
			var callers sync.WaitGroup
			for caller := range uint64(30) {
				callers.Go(func() {
					random, commits := rand.New(rand.NewPCG(seed, caller)), new(atomic.Int32)
					time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(200))*time.Millisecond)
					defer cancel()
					var err error
					if caller%2 == 0 {
						err = c.Do(ctx, commits)
					} else {
						err = c.Submit([]*atomic.Int32{commits})[0].Wait(ctx)
					}
					early := commits.Load()
					time.Sleep(time.Second)
					if err == nil && early != 1 || errors.Is(err, driver.ErrNotSent) != (commits.Load() == 0) || commits.Load() > 1 {
						t.Errorf("seed %d: error %v with %d commits", seed, err, commits.Load())
					}
				})
			}
			callers.Wait()
			c.mu.Lock()
			defer c.mu.Unlock()
			if l := c.load(0); l.InFlight != 0 || len(c.waiting) != 0 {
				t.Errorf("seed %d: %+v is left", seed, l)
			}
		})
	}
}
