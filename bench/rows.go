package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

// row is one table of the report: who does what work where, and what the subject must reach.
type row struct {
	name       string // for -rows
	title      string
	deploy     func(testenv.T) deployment
	contenders []contender
	work       workload
	targets    []target
}

// target bounds a metric from its worse side.
type target struct {
	metric   *metric
	bound    float64
	relative bool // bound is a ratio to the peer that is best at this metric
}

var (
	distinct  = workload{clients: 1, callersEach: 256, names: distinctNames}
	contended = workload{clients: 8, callersEach: 8, names: oneName, hold: 200 * time.Microsecond, pause: time.Millisecond}
	crowded   = workload{clients: 8, callersEach: 32, names: oneName, hold: contended.hold, pause: contended.pause, stretch: 6}
	many      = workload{clients: 1, callersEach: 64, names: distinctNames}
	single    = workload{clients: 1, callersEach: 1, names: oneName}
)

const (
	distinctTitle  = "256 callers, distinct names"
	contendedTitle = "One name, 8 clients x 8 callers, hold 200 µs, pause 1 ms"
	crowdedTitle   = "One name, 8 clients x 32 callers, hold 200 µs, pause 1 ms"
	singleTitle    = "One caller"
)

// timesTheBestPeer is a target for throughput alone.
func timesTheBestPeer(ratio float64) []target { return []target{{cyclesPerSecond, ratio, true}} }

var twice, level, nearlyLevel = timesTheBestPeer(2), timesTheBestPeer(0.95), timesTheBestPeer(0.9)

func (w workload) with(change func(*workload)) workload {
	change(&w)
	return w
}

// distinctRow and contendedRow vary the number of callers.
func distinctRow(prefix, where string, deploy func(testenv.T) deployment, contenders []contender, callers int) row {
	r := row{fmt.Sprint(prefix, "-", callers), fmt.Sprintf("%s%d callers, distinct names", where, callers), deploy, contenders,
		distinct.with(func(w *workload) { w.callersEach = callers }), level}
	if callers == 1 {
		r.title = where + singleTitle
	} else if callers >= 256 {
		r.targets = twice
	}
	return r
}

func contendedRow(prefix, where string, deploy func(testenv.T) deployment, contenders []contender, callers int) row {
	return row{fmt.Sprint(prefix, "-contended-", callers), fmt.Sprintf("%sOne name, %d callers, hold 200 µs, pause 1 ms", where, callers), deploy, contenders,
		contended.with(func(w *workload) {
			w.clients, w.callersEach, w.stretch = min(callers, 8), max(callers/8, 1), 1+callers/512
		}), twice}
}

var rows = slices.Concat(headlineRows, ordinaryRows(), redisRows(), featureRows, otherStoreRows)

var headlineRows = []row{
	{"distinct", distinctTitle, oneRedis, redisMutexes, distinct, []target{{cyclesPerSecond, 2, true}, {serverCPU, 0.6, true}}},
	{
		"contended", contendedTitle, oneRedis, redisMutexes, contended,
		[]target{{cyclesPerSecond, 2, true}, {p99Wait, 0.2, true}, {fairness, 0.99, false}},
	},
	{"single", singleTitle, oneRedis, redisMutexes, single, []target{{cyclesPerSecond, 0.9, true}, {roundTrips, 2, false}}},
}

// ordinaryRows are traffic as most programs have it: paced or over an uneven link, with a new name each time.
func ordinaryRows() []row {
	const title = "One cycle every 10 ms"
	paced := single.with(func(w *workload) { w.pause, w.fresh, w.paced, w.stretch = 10*time.Millisecond, true, true, 4 })
	rows := []row{
		{"paced", title, oneRedis, goMutexes, paced, nearlyLevel},
		{"paced-lru", "With volatile-lru: " + title, evictingRedis, goMutexes, paced, nearlyLevel},
		{"paced-cluster", "Cluster: " + title, redisCluster, goMutexes, paced, nearlyLevel},
	}
	for _, callers := range []int{8, 24, 48} {
		r := distinctRow("jitter", "2 ms away with jitter: ", behind(oneRedis, time.Millisecond), goMutexes, callers)
		r.work.fresh, r.work.stretch, r.targets = true, 2, []target{{cyclesPerSecond, 0.95, true}, {p99Wait, 1.3, true}}
		rows = append(rows, r)
	}
	for _, callers := range []int{256, 4096} {
		r := distinctRow("fresh-cluster", "Cluster, new names: ", redisCluster, goMutexes, callers)
		r.work.fresh, r.targets = true, timesTheBestPeer(1)
		rows = append(rows, r)
	}
	r := distinctRow("fresh", "New names: ", oneRedis, goMutexes, 256)
	r.work.fresh = true
	return append(rows, r)
}

func redisRows() (rows []row) {
	for _, callers := range []int{4, 16, 64, 1024, 4096} {
		rows = append(rows, distinctRow("near", "", oneRedis, goMutexes, callers))
	}
	for _, callers := range []int{4, 1024} {
		rows = append(rows, contendedRow("near", "", oneRedis, goMutexes, callers))
	}
	rows = append(rows,
		row{"near-long", "256 callers, distinct names of 1,000 bytes", oneRedis, goMutexes, distinct.with(func(w *workload) { w.nameLength = 1000 }), twice},
		row{"near-skewed", "256 callers, a fifth of the cycles on 8 hot names", oneRedis, goMutexes, distinct.with(func(w *workload) { w.names = skewedNames }), level})
	for _, place := range []struct {
		prefix, where string
		deploy        func(testenv.T) deployment
		contenders    []contender
		callers       []int
	}{
		{"far", "2 ms away: ", distant(oneRedis), goMutexes, []int{1, 256, 4096}},
		{"replica", "With a replica: ", replicatedRedis, replicatedMutexes, []int{1, 256}},
		{"cluster", "Cluster: ", redisCluster, goMutexes, []int{1, 256}},
	} {
		for _, callers := range place.callers {
			rows = append(rows, distinctRow(place.prefix, place.where, place.deploy, place.contenders, callers))
		}
		rows = append(rows, contendedRow(place.prefix, place.where, place.deploy, place.contenders, 64))
	}
	return rows
}

// The rows for modes hold for no time: two cores could not run many spinning holders at once.
var featureRows = []row{
	{"read-write", "One name, 64 callers, 90% reads, pause 1 ms", oneRedis, readWriteLocks, contended.with(func(w *workload) {
		w.hold, w.modes = 0, append(slices.Repeat([]mode{reading}, 9), writing)
	}), twice},
	{"semaphore", "10 permits, 64 callers, pause 1 ms", oneRedis, semaphores, contended.with(func(w *workload) { w.hold, w.modes = 0, []mode{onePermit} }), twice},
	{"lock-all", "64 callers, 4 names at a time", oneRedis, groupLocks, many, level},
	{"readers", "64 callers, each reading a name of its own", oneRedis, readWriteLocks, many.with(func(w *workload) { w.modes = []mode{reading} }), level},
	{"ttl", "64 callers, TryLock with a TTL", oneRedis, ttlLocks, many, level},
	{"refused", "64 callers, each refused one name that is held", oneRedis, refusers(1), many, level},
	{"refused-many", "64 callers, each refused one of 1,000 names that are held", oneRedis, refusers(1000), many, level},
	{"extend", "64 callers, who extend each hold", oneRedis, extenders, many, level},
	{"reentrant", "64 callers, who enter each hold again", oneRedis, reentrants, many, level},
	{"downgrade", "64 callers, who downgrade each hold", oneRedis, downgraders, many, level},
	{"lead", "64 callers, each a leader for one term", oneRedis, leaders, many, nil},
	{"inspect", "64 callers, who inspect a lock", oneRedis, inspectors, many, nil},
	{"http-1", "httpguard: one client", oneRedis, httpGuards, single, nearlyLevel},
	{"http-64", "httpguard: 64 clients", oneRedis, httpGuards, many, nearlyLevel},
	{"http-window", "httpguard: 64 clients, with a Window", oneRedis, httpWindows, many, nil},
	{"command", "baton run on files, with the command true", directory, commands, single, timesTheBestPeer(0.33)},
	{"script", "baton acquire and baton release, on Redis", oneRedis, scripts, single, level},
}

var otherStoreRows = []row{
	{"memory", "Memory: " + singleTitle, directory, memoryMutexes, single, nil},
	{"file-single", "Files: " + singleTitle, directory, fileMutexes, single, nil},
	{"file-contended", "Files: " + contendedTitle, directory, fileMutexes, contended, nil},

	{"quorum-distinct", "Quorum: " + distinctTitle, threeRedises, quorumMutexes, distinct, twice},
	{"quorum-contended", "Quorum: " + contendedTitle, threeRedises, quorumMutexes, contended, twice},
	{"quorum-single", "Quorum: " + singleTitle, threeRedises, quorumMutexes, single, nearlyLevel},

	distinctRow("zk", "ZooKeeper: ", oneZooKeeper, zooKeeperMutexes, 16),
	distinctRow("zk-far", "ZooKeeper, 2 ms away: ", distant(oneZooKeeper), zooKeeperMutexes, 16),
	{"zk-distinct", "ZooKeeper: " + distinctTitle, oneZooKeeper, zooKeeperMutexes, distinct, twice},
	{"zk-contended", "ZooKeeper: " + contendedTitle, oneZooKeeper, zooKeeperMutexes, contended, twice},
	{"zk-crowded", "ZooKeeper: " + crowdedTitle, oneZooKeeper, zooKeeperMutexes, crowded, twice},
	{"zk-single", "ZooKeeper: " + singleTitle, oneZooKeeper, zooKeeperMutexes, single, nearlyLevel},
}
