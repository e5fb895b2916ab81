package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/httpguard"
	"github.com/batonlock/baton/internal/testenv"
)

// farRoundTrip is so long that a time divided by it counts round trips.
const farRoundTrip = 50 * time.Millisecond

// far returns a second client, farRoundTrip away.
func (r *rig) far() (*baton.Client, error) {
	link := testenv.StartProxy(r.env, r.server.Addr)
	link.SetLatency(farRoundTrip / 2)
	locks, closeLocks, err := library(&endpoint{addrs: []string{link.Addr}})
	if err == nil {
		r.env.Cleanup(func() { _ = closeLocks() })
	}
	return locks, err
}

// medianOf runs measure five times.
func medianOf(measure func(round int) (time.Duration, error)) (time.Duration, error) {
	var times [5]time.Duration
	for i := range times {
		var err error
		if times[i], err = measure(i); err != nil {
			return 0, err
		}
	}
	slices.Sort(times[:])
	return times[len(times)/2], nil
}

func inRoundTrips(d time.Duration) float64 { return float64(d) / float64(farRoundTrip) }

// wakeUps times a far client from a near one's change to its answer.
func wakeUps(r *rig) error {
	ctx := context.Background()
	far, err := r.far()
	if err != nil {
		return err
	}
	wake := func(kind string, sleep func(name string, changed *atomic.Bool) error, change func(name string) error) (time.Duration, error) {
		return medianOf(func(round int) (time.Duration, error) {
			name, woken := fmt.Sprint(kind, round), make(chan error, 1)
			var changed atomic.Bool
			go func() { woken <- sleep(name, &changed) }()
			time.Sleep(20 * farRoundTrip)
			changed.Store(true)
			if err := change(name); err != nil {
				return 0, err
			}
			start, err := time.Now(), <-woken
			return time.Since(start), err
		})
	}
	condition, conditionErr := wake("when", func(name string, changed *atomic.Bool) error {
		_, err := far.Lock(ctx, name, baton.When(func(context.Context, *baton.Hold) (bool, error) { return changed.Load(), nil }))
		return err
	}, func(name string) error {
		return r.locks.Do(ctx, name, func(ctx context.Context, h *baton.Hold) error { return h.Broadcast(ctx) })
	})
	watch, watchErr := wake("watch", func(name string, _ *atomic.Bool) error {
		for info, err := range far.Watch(ctx, name) {
			if err != nil || len(info.Holders) > 0 {
				return err
			}
		}
		return nil
	}, func(name string) error {
		_, err := r.locks.Lock(ctx, name)
		return err
	})
	latch, latchErr := wake("latch", func(name string, _ *atomic.Bool) error { return far.Await(ctx, name, 1) },
		func(name string) error { return r.locks.Arrive(ctx, name, "worker") })
	writeRow(os.Stdout, "From a change to the answer", fmt.Sprintf("`When`, with the lock, %.1f round trips; `Watch` %.1f; `Await` %.1f",
		inRoundTrips(condition), inRoundTrips(watch), inRoundTrips(latch)))
	return errors.Join(conditionErr, watchErr, latchErr)
}

func manyConditionWaiters(r *rig) error {
	const n = 1000
	for _, names := range []int{1, n} {
		ctx, cancel := context.WithCancel(context.Background())
		ended := make(chan error)
		go func() {
			ended <- each(n, n, func(i int) error {
				_, err := r.locks.Lock(ctx, fmt.Sprint("sleep:", i%names), baton.When(func(context.Context, *baton.Hold) (bool, error) { return false, nil }))
				return err
			})
		}()
		time.Sleep(2 * time.Second)
		client, server, err := r.idle(15 * time.Second) // in which each tests once
		cancel()
		if stopped := <-ended; err != nil || !errors.Is(stopped, context.Canceled) {
			return cmp.Or(err, stopped)
		}
		writeRow(os.Stdout, fmt.Sprintf("1,000 callers asleep in `When`, on %d name(s)", names), fmt.Sprintf("%.1f%% of a core in the client and %.1f%% in Redis", client, server))
	}
	return nil
}

func replayRoundTrips(r *rig) error {
	far, err := r.far()
	if err != nil {
		return err
	}
	guard := httpguard.New(far, httpguard.IdempotencyKey(func(*http.Request) string { return "user" }))
	handler := guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }))
	post := func(key int) (time.Duration, error) {
		request, response := httptest.NewRequest(http.MethodPost, "/", nil), httptest.NewRecorder()
		request.Header.Set("Idempotency-Key", fmt.Sprint(key))
		time.Sleep(2 * farRoundTrip)
		start := time.Now()
		if handler.ServeHTTP(response, request); response.Code != http.StatusCreated {
			return 0, fmt.Errorf("status %d", response.Code)
		}
		return time.Since(start), nil
	}
	first, firstErr := medianOf(post)
	replayed, replayErr := medianOf(post)
	writeRow(os.Stdout, "httpguard with replay", fmt.Sprintf("%.1f round trips before a first response, and %.1f before a replay", inRoundTrips(first), inRoundTrips(replayed)))
	return errors.Join(firstErr, replayErr)
}

// latches times rounds in which 8 workers arrive at once, and another client waits for them.
// Latches.java has the same round.
func latches(r *rig) error {
	const rounds, workers = 300, 8
	ctx, java := context.Background(), &jvm{env: r.env}
	waiter, closeWaiter, err := library(&endpoint{addrs: []string{r.server.Addr}})
	if err != nil {
		return err
	}
	defer func() { _ = closeWaiter() }()
	if err := java.wake(); err != nil {
		return err
	}
	inJava := func(rounds int) (time.Duration, error) {
		return ask[time.Duration](java, fmt.Sprint("latches ", rounds, workers, " ", r.server.Addr), 0)
	}
	if _, err := inJava(10 * rounds); err != nil { // for the compilers
		return err
	}
	var theirs []time.Duration
	ours, err := medianOf(func(sample int) (time.Duration, error) {
		took, err := inJava(rounds)
		theirs = append(theirs, took)
		java.process.Freeze()
		defer java.process.Thaw()
		start := time.Now()
		for i := 0; i < rounds && err == nil; i++ {
			name, arrived := fmt.Sprint("latch:", sample, ":", i), make(chan error)
			go func() {
				arrived <- each(workers, workers, func(w int) error { return r.locks.Arrive(ctx, name, fmt.Sprint(w)) })
			}()
			bounded, cancel := context.WithTimeout(ctx, replyTimeout)
			err = errors.Join(waiter.Await(bounded, name, workers), <-arrived)
			cancel()
		}
		return time.Since(start), err
	})
	if err != nil {
		return err
	}
	slices.Sort(theirs)
	writeRow(os.Stdout, "A latch of 8 workers", fmt.Sprintf("%v a round; %v with Redisson's `RCountDownLatch`",
		(ours/rounds).Round(10*time.Microsecond), (theirs[2]/rounds).Round(10*time.Microsecond)))
	return nil
}
