package main

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

func unlockNothing(context.Context) error { return nil }

func TestLockThatExcludesNobodyIsCaught(t *testing.T) {
	open := client{lock: func(context.Context, string) (unlockFunc, error) { return unlockNothing, nil }}
	w := workload{callersEach: 4, oneName: true, hold: 50 * time.Millisecond}
	testenv.Eventually(t, 30*time.Second, "an overlap", func() bool {
		s, err := drive([]client{open}, w, 100*time.Millisecond)
		return err == nil && s.overlaps > 0
	})
}

func TestStarvedCallersCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		served := client{lock: func(context.Context, string) (unlockFunc, error) { return unlockNothing, nil }}
		starved := client{lock: func(ctx context.Context, _ string) (unlockFunc, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}}
		s, err := drive([]client{served, starved}, workload{callersEach: 1, pause: 100 * time.Millisecond}, time.Second)
		if err != nil {
			t.Fatal(err)
		}
		for m, want := range map[*metric]float64{cyclesPerSecond: 10, p99Wait: 1000, fairness: 0.5} {
			if got := m.of(s); got != want {
				t.Errorf("%s = %v, want %v", m.title, got, want)
			}
		}
	})
}

func TestRoundTripsAreCounted(t *testing.T) {
	t.Parallel()
	e := &endpoint{addr: testenv.StartRedis(t).Addr}
	c := mustConnect(t, e, connectSetNX)
	for range 2 { // the first cycle also connects and loads the script
		e.roundTrips.Store(0)
		if err := lockOnce(c); err != nil {
			t.Fatal(err)
		}
	}
	if got := e.roundTrips.Load(); got != 2 {
		t.Errorf("SET NX and a release took %d round trips", got)
	}
}

func TestTargetsAreJudgedAgainstTheBestPeerAtEachMetric(t *testing.T) {
	resultOf := func(name string, cycles int, cpu time.Duration) result {
		return result{contender{name: name}, []sample{{duration: time.Second, cycles: []int{cycles}, serverCPU: cpu}}}
	}
	var out strings.Builder
	report(&out, workload{targets: []target{{cyclesPerSecond, 2, true}, {serverCPU, 0.6, true}}}, []result{
		resultOf("fast", 500, 10*time.Millisecond),
		resultOf(subject, 1000, 7*time.Millisecond),
		resultOf("frugal", 100, time.Millisecond),
	})
	for _, want := range []string{
		"| 1000 | 500 (fast) | 2.00x | at least 2x | met |",
		"| 7.0 | 10.0 (frugal) | 0.70x | at most 0.6x | missed |",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}
}

func mustConnect(t *testing.T, e *endpoint, connect func(*endpoint) (client, error)) client {
	t.Helper()
	c, err := connect(e)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.close(); err != nil {
			t.Error(err)
		}
	})
	return c
}
