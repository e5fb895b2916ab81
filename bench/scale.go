package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
)

// A probe measures what something costs at scale, on a server and client of its own.
type probe struct {
	name string // for -rows
	run  func(*rig) error
}

var probes = []probe{
	{"waiters", manyWaiters}, {"holds", manyHolds}, {"names", manyNames}, {"command", commandRoundTrips},
	{"wake", wakeUps}, {"conditions", manyConditionWaiters}, {"replay", replayRoundTrips}, {"latch", latches},
}

type rig struct {
	env    testenv.T
	server *testenv.Redis
	locks  *baton.Client
}

func runScale(env testenv.T, c *config) error {
	chosen, err := matching(probes, &c.rows, func(p probe) string { return p.name })
	if err != nil {
		return err
	}
	writeHeader(os.Stdout, "Work", "Measured")
	for _, p := range chosen {
		r := &rig{env: env, server: testenv.StartRedis(env)}
		var closeLocks func() error
		if r.locks, closeLocks, err = library(&endpoint{addrs: []string{r.server.Addr}}); err != nil {
			return err
		}
		if err := errors.Join(r.cycle("first"), p.run(r), closeLocks()); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
		r.server.Kill()
	}
	return nil
}

func (r *rig) cycle(name string) error {
	return r.locks.Do(context.Background(), name, func(context.Context, *baton.Hold) error { return nil }, baton.Wait(time.Minute))
}

// idle returns the percentages of a core that this process and the server use over d.
func (r *rig) idle(d time.Duration) (client, server float64, err error) {
	var used [2][2]time.Duration
	for i := range used {
		time.Sleep(d * time.Duration(i))
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			return 0, 0, err
		}
		used[i][0] = time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
		if used[i][1], err = redisCPU(r.server); err != nil {
			return 0, 0, err
		}
	}
	return 100 * float64(used[1][0]-used[0][0]) / float64(d), 100 * float64(used[1][1]-used[0][1]) / float64(d), nil
}

// each calls work for 0 to n-1, on so many goroutines.
func each(n, goroutines int, work func(i int) error) error {
	var next atomic.Int64
	var running sync.WaitGroup
	errs := make([]error, goroutines)
	for g := range goroutines {
		running.Go(func() {
			for i := int(next.Add(1)) - 1; i < n && errs[g] == nil; i = int(next.Add(1)) - 1 {
				errs[g] = work(i)
			}
		})
	}
	running.Wait()
	return cmp.Or(errs...)
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// drain queues n waiters behind a holder, calls blocked, and returns the time for each hand-over.
func (r *rig) drain(n int, blocked func() error) (time.Duration, error) {
	ctx := context.Background()
	h, err := r.locks.Lock(ctx, "hot")
	if err != nil {
		return 0, err
	}
	served := make(chan error)
	go func() { served <- each(n, n, func(int) error { return r.cycle("hot") }) }()
	testenv.Eventually(r.env, time.Minute, "the waiters to queue", func() bool {
		info, _ := r.locks.Inspect(ctx, "hot")
		return len(info.Waiters) == n
	})
	runtime.GC()
	err = blocked()
	start := time.Now()
	err = errors.Join(err, h.Unlock(ctx), <-served)
	return time.Since(start) / time.Duration(n), err
}

func manyWaiters(r *rig) error {
	var client, server float64
	times := map[int][]time.Duration{}
	for round := range 5 {
		for _, n := range []int{100, 10_000} {
			took, err := r.drain(n, func() (err error) {
				if n > 100 && round == 0 {
					client, server, err = r.idle(5 * time.Second)
				}
				return err
			})
			if err != nil {
				return err
			}
			times[n] = append(times[n], took)
			slices.Sort(times[n])
		}
	}
	few, many := times[100][2], times[10_000][2]
	writeRow(os.Stdout, "10,000 waiters on one name", fmt.Sprintf("%v a hand-over, %.2fx that with 100; while blocked, %.1f%% of a core in the client and %.1f%% in Redis",
		many.Round(time.Microsecond), float64(many)/float64(few), client, server))
	return nil
}

func manyHolds(r *rig) error {
	const n = 100_000
	holds := make([]*baton.Hold, n)
	heap, goroutines := liveHeap(), runtime.NumGoroutine()
	err := each(n, 256, func(i int) (err error) {
		holds[i], err = r.locks.Lock(context.Background(), fmt.Sprintf("held:%015d", i))
		return err
	})
	if err != nil {
		return err
	}
	client, server, err := r.idle(time.Minute)
	if err != nil {
		return err
	}
	lost := 0
	for _, h := range holds {
		if h.Context().Err() != nil {
			lost++
		}
	}
	writeRow(os.Stdout, "100,000 locks held for a minute", fmt.Sprintf("%d lost; %d bytes each with its context; %d goroutines, from %d; %.1f%% of a core in the client and %.1f%% in Redis",
		lost, (liveHeap()-heap)/n, runtime.NumGoroutine(), goroutines, client, server))
	return errors.Join(r.list(), each(n, 256, func(i int) error { return holds[i].Unlock(context.Background()) }))
}

func (r *rig) list() error {
	binary, err := buildCommand(r.env.TempDir())
	if err != nil {
		return err
	}
	// time(1) reports the command's own peak; a child's rusage would count this process's too.
	var peak bytes.Buffer
	ls, start := exec.Command("/usr/bin/time", "-f", "%M", binary, "ls", "--store", r.server.URL()), time.Now()
	ls.Stderr = &peak
	out, err := ls.Output()
	writeRow(os.Stdout, "`baton ls` of those", fmt.Sprintf("%d locks in %v, in %s KiB of memory",
		bytes.Count(out, []byte("\n"))-1, time.Since(start).Round(100*time.Millisecond), bytes.TrimSpace(peak.Bytes())))
	return err
}

func manyNames(r *rig) error {
	state := func() string {
		return fmt.Sprintf("%d key(s), %d KiB of heap, %d goroutines", r.server.Client().DBSize(context.Background()).Val(), liveHeap()>>10, runtime.NumGoroutine())
	}
	use := func(from, n int) error {
		return each(n, 256, func(i int) error { return r.cycle(fmt.Sprint("once:", from+i)) })
	}
	if err := use(0, 100_000); err != nil { // opens the connections
		return err
	}
	before := state()
	err := use(100_000, 1_000_000)
	writeRow(os.Stdout, "A million more names, used once", fmt.Sprintf("before: %s; after: %s", before, state()))
	return err
}

// commandRoundTrips times the command on links that differ only in their delay.
func commandRoundTrips(r *rig) error {
	binary, err := buildCommand(r.env.TempDir())
	if err != nil {
		return err
	}
	link := testenv.StartProxy(r.env, r.server.Addr)
	var took [2]time.Duration
	for i := range took {
		link.SetLatency(farRoundTrip / 2 * time.Duration(i))
		start := time.Now()
		if err := each(10, 1, func(int) error { return exec.Command(binary, "run", "--store", link.URL(), "x", "--", "true").Run() }); err != nil {
			return err
		}
		took[i] = time.Since(start) / 10
	}
	writeRow(os.Stdout, "`baton run` on Redis", fmt.Sprintf("%.1f round trips, and one for TCP's handshake", inRoundTrips(took[1]-took[0])))
	return nil
}
