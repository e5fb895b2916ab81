package redisstore_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/batonlock/baton"
)

// It counts the process's goroutines, so it runs alone.
func TestFrozenServerCostsGoroutinesOnlyForTheCallers(t *testing.T) {
	const callers = 200
	server := readyServer(t)
	c := connect(t, server.URL())
	must(t, mustLock(t, c, "a").Unlock(t.Context()))
	before := runtime.NumGoroutine()
	server.Freeze()
	end := time.Now().Add(2 * time.Second)
	var loops sync.WaitGroup
	for range callers {
		loops.Go(func() {
			for time.Now().Before(end) {
				ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
				_, _ = c.TryLock(ctx, "a")
				cancel()
			}
		})
	}
	loops.Wait()
	if extra := runtime.NumGoroutine() - before; extra > 2*callers {
		t.Errorf("%d callers left %d goroutines", callers, extra)
	}
	server.Thaw()
	_, err := c.Lock(t.Context(), "a", baton.Wait(patience))
	must(t, err)
}

func TestWaitEndsOnAFrozenServer(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	c := connect(t, server.URL())
	server.Freeze()
	began := time.Now()
	_, err := c.Lock(t.Context(), "a", baton.Wait(100*time.Millisecond))
	wantErr(t, err, baton.ErrUnavailable)
	if took := time.Since(began); took < time.Second || took > 3*time.Second || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v after %v", err, took)
	}
}

func TestServerThatStopsDuringTheWorkLeavesItUnreleased(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	wantErr(t, connect(t, server.URL()).Do(t.Context(), "a", func(context.Context, *baton.Hold) error {
		server.Kill()
		return nil
	}), baton.ErrUnreleased)
}
