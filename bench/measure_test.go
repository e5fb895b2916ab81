package main

import (
	"context"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

func TestLockThatExcludesNobodyIsCaught(t *testing.T) {
	open := client{lock: func(context.Context, string) (unlockFunc, error) { return unlockNothing, nil }}
	w := workload{clients: 1, callersEach: 4, names: oneName, hold: 50 * time.Millisecond}
	testenv.Eventually(t, 30*time.Second, "an overlap", func() bool {
		s, err := drive([]client{open}, w.plan(100*time.Millisecond))
		return err == nil && s.overlaps > 0
	})
}

func TestStarvedCallersCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		served := client{lock: func(context.Context, string) (unlockFunc, error) {
			time.Sleep(99 * time.Millisecond)
			return unlockNothing, nil
		}}
		starved := client{lock: func(ctx context.Context, _ string) (unlockFunc, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}}
		w := workload{clients: 2, callersEach: 1, names: distinctNames}
		s, err := drive([]client{served, starved}, w.plan(time.Second))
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
	e := &endpoint{addrs: oneRedis(t).addrs}
	c := mustConnect(t, e, connectSetNX)
	for range 2 { // the first time also connects and loads the script
		e.roundTrips.Store(0)
		if err := lockOnce(c); err != nil {
			t.Fatal(err)
		}
	}
	if got := e.roundTrips.Load(); got != 6 {
		t.Errorf("three cycles of SET NX and a release took %d round trips", got)
	}
}

func TestTargetsAreJudgedAgainstTheBestPeerAtEachMetric(t *testing.T) {
	resultOf := func(name string, r role, cycles int, cpu time.Duration, trips float64) result {
		s := sample{duration: time.Second, cycles: []int{cycles}, serverCPU: cpu, roundTrips: trips}
		return result{contender{name: name, title: name, role: r}, []sample{s}}
	}
	var out strings.Builder
	report(&out, []target{{cyclesPerSecond, 2, true}, {serverCPU, 0.6, true}, {roundTrips, 2, false}}, []result{
		resultOf("fast", peer, 500, 10*time.Millisecond, math.NaN()),
		resultOf("baton", subject, 1000, 7*time.Millisecond, 2000),
		resultOf("shown", variant, 9000, time.Millisecond, 9000),
		resultOf("frugal", peer, 100, time.Millisecond, 400),
	})
	for _, want := range []string{
		"| fast | 500 | 20.0 | 0.0 | - |",
		"| shown | 9000 |",
		"| 2.00 | 4.00 (frugal) | 0.50x | at most 2 | met |",
		"| 1000 | 500 (fast) | 2.00x | at least 2x | met |",
		"| 7.0 | 10.0 (frugal) | 0.70x | at most 0.6x | missed |",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}
}

func TestSummaryAcceptsARateNearItsLimit(t *testing.T) {
	for own, want := range map[float64]string{860: "| 86% | near the limit, met |", 840: "| 84% | 2x, missed |"} {
		var out strings.Builder
		writeSummary(&out, []summary{{own: own, best: 500, target: 2, limit: 1000}})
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
