package main

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

func TestJavaCycle(t *testing.T) {
	t.Parallel()
	java, server := &jvm{env: t}, testenv.StartRedis(t)
	here := deployment{addrs: []string{server.Addr}}
	// launch adds a client on each deployment to the JVM's one fleet.
	launch := func(t *testing.T, lock string, deployments ...deployment) (f fleet) {
		for _, d := range deployments {
			var err error
			if f, err = inJava(lock)(java, d, workload{clients: 1, callersEach: 2}); err != nil {
				t.Fatal(err)
			}
		}
		t.Cleanup(func() {
			if err := f.close(); err != nil {
				t.Error(err)
			}
		})
		return f
	}
	mustDrive := func(t *testing.T, f fleet, p plan) sample {
		s, err := f.drive(p)
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	contended := workload{clients: 2, callersEach: 2, names: oneName, hold: time.Millisecond, pause: 300 * time.Millisecond}

	zooKeeper := deployment{addrs: []string{testenv.StartZooKeeper(t).Addr}}
	for lock, d := range map[string]deployment{"RLock": here, "RFairLock": here, "InterProcessMutex": zooKeeper} {
		t.Run(lock+" excludes and pauses", func(t *testing.T) {
			f := launch(t, lock, d, d)
			testenv.Eventually(t, time.Minute, "a cycle by every caller", func() bool {
				s := mustDrive(t, f, contended.plan(2*contended.pause))
				if len(s.cycles) != 4 || slices.Max(s.cycles) > 4 || s.overlaps > 0 || !math.IsNaN(s.roundTrips) {
					t.Fatalf("4 callers, with time for 4 of the shortest pauses: %+v", s)
				}
				return slices.Min(s.cycles) > 0
			})
		})
	}

	t.Run("a lock that excludes nobody is caught", func(t *testing.T) {
		f := launch(t, "RLock", here, oneRedis(t))
		w := workload{clients: 2, callersEach: 1, names: oneName, hold: 50 * time.Millisecond}
		testenv.Eventually(t, time.Minute, "an overlap", func() bool {
			return mustDrive(t, f, w.plan(200*time.Millisecond)).overlaps > 0
		})
	})

	t.Run("a starved caller counts", func(t *testing.T) {
		if err := server.Client().HSet(t.Context(), "taken", "another:1", 1).Err(); err != nil {
			t.Fatal(err)
		}
		f, p := launch(t, "RLock", here), plan{duration: 200 * time.Millisecond, steps: [][]string{{"taken"}}}
		testenv.Eventually(t, time.Minute, "one pending wait of most of the run", func() bool {
			s := mustDrive(t, f, p)
			return slices.Equal(s.cycles, []int{0}) && len(s.waits) == 1 && s.waits[0] > p.duration/2 && s.waits[0] <= p.duration
		})
	})
}
