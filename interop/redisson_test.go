package interop

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
)

// defaultWatchdog is Redisson's own lease.
const defaultWatchdog = 30 * time.Second

func redissonScene(url string) *scene {
	return &scene{
		library: "redisson", javaURL: url, goURL: url + "?layout=redisson&restart_grace=0",
		pairings: map[string]pairing{
			"RLock": {kind: "mutex"}, "RFencedLock": {kind: "fenced"},
			"WriteLock": {kind: "write"}, "ReadLock": {kind: "read"}, "WriteLockAndShared": {kind: "write", shared: true},
		},
	}
}

// This test is not parallel, so that its JVMs do not start while hand-overs are timed.
func TestRedisson(t *testing.T) {
	s := redissonScene(testenv.StartRedis(t).URL()).start(t, lease)
	together(t, map[string]func(*testing.T){
		"CounterIsExact":                s.counterIsExact,
		"ReadersOverlapAndWritersDoNot": s.readersOverlapAndWritersDoNot,
		"LongHoldIsRenewedAndRespected": s.longHoldIsRenewedAndRespected,
		"KilledHolderIsSucceeded":       s.killedHolderIsSucceeded,
		"DowngradeAdmitsJavasReaders":   s.downgradeAdmitsJavasReaders,
		"FencesRiseTogether":            s.fencesRiseTogether,
		"ReleaseKeepsTheOtherReader":    s.releaseKeepsTheOtherReader,
		"VisibleMixesAreRefused":        s.visibleMixesAreRefused,
		"MinimumHoldEndsOnTime":         s.minimumHoldEndsOnTime,
	}, func(t *testing.T, scenario func(*testing.T)) { scenario(t) })
}

func (s *scene) fencesRiseTogether(t *testing.T) {
	together(t, map[string]int{"GoFirst": 0, "JavaFirst": 1}, func(t *testing.T, first int) {
		actors := []actor{s.inGo(t, false), s.inJava(t, "fenced")}
		var last int64
		for _, turn := range []int{0, 1, 0, 0, 1, 1, 0, 1} {
			a := actors[turn^first]
			a.lock()
			fence := a.fence()
			if fence <= last {
				t.Fatalf("%T has fence %d after %d", a, fence, last)
			}
			last = fence
			a.unlock()
		}
	})
}

// The reader that stays outlives the lease that it had when the other left.
func (s *scene) releaseKeepsTheOtherReader(t *testing.T) {
	together(t, map[string]int{"GoStays": 0, "JavaStays": 1}, func(t *testing.T, stays int) {
		readers := []actor{s.inGo(t, true), s.inJava(t, "read")}
		readers[stays].lock()
		readers[1-stays].lock()
		readers[1-stays].unlock()
		for _, pause := range []time.Duration{0, lease + time.Second} {
			time.Sleep(pause)
			wantBusy(t, s.inGo(t, false), s.inJava(t, "write"), s.inJava(t, "mutex"))
		}
		readers[stays].unlock()
		wantFree(t, s.inJava(t, "write"))
	})
}

func (s *scene) visibleMixesAreRefused(t *testing.T) {
	together(t, map[string][]string{
		"RLock": {"mutex"}, "RFencedLock": {"fenced"}, "WriterOnRLock": {"mutex", "write"}, "ReaderOnRLock": {"mutex", "read"},
	}, func(t *testing.T, kinds []string) {
		for _, kind := range kinds {
			wantFree(t, s.inJava(t, kind))
		}
		if _, err := s.client.TryLock(t.Context(), lockName(t), baton.Shared()); !errors.Is(err, baton.ErrUnsafe) {
			t.Errorf("a shared hold: got %v, want ErrUnsafe", err)
		}
		want := baton.ErrBusy
		if len(kinds) > 1 {
			want = baton.ErrUnsafe
		}
		if _, err := s.client.TryLock(t.Context(), lockName(t)); !errors.Is(err, want) {
			t.Errorf("an exclusive hold: got %v, want %v", err, want)
		}
	})
}

// The waiter has seen a TTL of a minute, and the release cuts that without freeing the lock.
func (s *scene) minimumHoldEndsOnTime(t *testing.T) {
	const minimum = 3 * time.Second
	holder, waiter := s.inGo(t, false), s.inJava(t, "mutex")
	holder.opts = []baton.Option{baton.Lease(time.Minute), baton.HoldAtLeast(minimum)}
	start := time.Now()
	holder.lock()
	waiter.begin()
	time.Sleep(minimum / 2)
	holder.unlock()
	if after := waiter.granted().Sub(start); after < minimum-10*time.Millisecond || after > 4*minimum {
		t.Errorf("Java got the lock after %v, want %v", after, minimum)
	}
}

func TestRedissonWakes(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	redissonScene(server.URL()).start(t, defaultWatchdog).releaseWakes(t, "channels", func(string) *redis.Client { return server.Client() })
}

func TestRedissonWakesInACluster(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartCluster(t, 3, 0)
	redissonScene(cluster.URL()).start(t, defaultWatchdog).releaseWakes(t, "shardchannels", func(name string) *redis.Client {
		return cluster.Primary(cluster.Slot(name)).Client()
	})
}

// releaseWakes judges the median of several hand-overs of each sort. The sorts take turns, so that a burst of load
// spoils few of each. A waiter that polled fast enough to pass would be heard in the quiet time before the release.
// channels is the subcommand of PUBSUB that must show the waiter.
func (s *scene) releaseWakes(t *testing.T, channels string, serverOf func(name string) *redis.Client) {
	const rounds, quiet, limit, mostCalls = 7, 200 * time.Millisecond, 50 * time.Millisecond, 2
	delays, calls := map[string][]time.Duration{}, map[string][]int{}
	for round := range rounds {
		for name, p := range s.pairings {
			for from, direction := range []string{".GoToJava", ".JavaToGo"} {
				sort := name + direction
				g := s.inGo(t, p.shared)
				g.name, g.opts = sort+strconv.Itoa(round), append(g.opts, baton.Lease(defaultWatchdog))
				actors, server := []actor{g, s.java.actor(t, p.kind, g.name)}, serverOf(g.name)
				holder, waiter := actors[from], actors[1-from]
				holder.lock()
				waiter.begin()
				testenv.Eventually(t, patience, "the waiter to subscribe", func() bool {
					found, _ := server.Do(t.Context(), "pubsub", channels, "*{"+g.name+"}").Slice()
					return len(found) > 0
				})
				time.Sleep(quiet / 5)
				before := scriptCalls(t, server)
				time.Sleep(quiet)
				calls[sort] = append(calls[sort], scriptCalls(t, server)-before)
				released := holder.unlock()
				delay := waiter.granted().Sub(released)
				if delay < 0 || delay > defaultWatchdog/2 {
					t.Fatalf("%s: the waiter got the lock %v after its release", sort, delay)
				}
				delays[sort] = append(delays[sort], delay)
				waiter.unlock()
			}
		}
	}
	for sort := range delays {
		slices.Sort(delays[sort])
		slices.Sort(calls[sort])
		if delays[sort][rounds/2] > limit || calls[sort][rounds/2] > mostCalls {
			t.Errorf("%s: hand-overs took %v, after %v script calls in %v", sort, delays[sort], calls[sort], quiet)
		}
	}
}

func scriptCalls(t *testing.T, server *redis.Client) (total int) {
	stats, err := server.InfoMap(t.Context(), "commandstats").Result()
	must(t, err)
	for _, command := range []string{"cmdstat_eval", "cmdstat_evalsha"} {
		if line, used := stats["Commandstats"][command]; used {
			var calls int
			_, err := fmt.Sscanf(line, "calls=%d", &calls)
			must(t, err)
			total += calls
		}
	}
	if total == 0 {
		t.Fatal("the server counts no script calls")
	}
	return total
}
