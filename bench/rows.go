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
	distinct  = workload{clients: 1, callersEach: 256, names: distinctNames, fresh: true}
	many      = workload{clients: 1, callersEach: 64, names: distinctNames, fresh: true}
	single    = workload{clients: 1, callersEach: 1, names: distinctNames, fresh: true}
	contended = workload{clients: 8, callersEach: 8, names: oneName, hold: 200 * time.Microsecond, pause: time.Millisecond, stretch: 2}
)

const (
	distinctTitle  = "256 callers, new names"
	contendedTitle = "One name, 8 clients x 8 callers, hold 200 µs"
	singleTitle    = "One caller"
)

// timesTheBestPeer is a target for throughput alone.
func timesTheBestPeer(ratio float64) []target { return []target{{cyclesPerSecond, ratio, true}} }

var (
	twice, level, nearlyLevel = timesTheBestPeer(2), timesTheBestPeer(0.95), timesTheBestPeer(0.9)
	fair                      = target{fairness, 0.99, false}
	twiceAndFair              = []target{twice[0], fair}
)

func (w workload) with(change func(*workload)) workload {
	change(&w)
	return w
}

// distinctRow varies the number of callers.
func distinctRow(prefix, where string, deploy func(testenv.T) deployment, contenders []contender, callers int, targets []target) row {
	r := row{fmt.Sprint(prefix, "-", callers), fmt.Sprintf("%s%d callers, new names", where, callers), deploy, contenders,
		distinct.with(func(w *workload) { w.callersEach = callers }), targets}
	if callers == 1 {
		r.title = where + singleTitle
	}
	return r
}

var rows = slices.Concat(headlineRows, hotRows, ordinaryRows(), loadRows, featureRows, otherStoreRows)

var headlineRows = []row{
	{"distinct", distinctTitle, oneRedis, redisMutexes, distinct, []target{twice[0], {serverCPU, 0.6, true}}},
	{"contended", contendedTitle, oneRedis, hot(redisMutexes), contended, twiceAndFair},
	{"single", singleTitle, oneRedis, redisMutexes, single, []target{nearlyLevel[0], {roundTrips, 2, false}}},
}

// hotRows are many callers on one name.
var hotRows = []row{
	{"hot-brief", "One name, 4 clients x 12 callers, no hold", oneRedis, hot(goMutexes), contended.with(func(w *workload) {
		w.clients, w.callersEach, w.hold = 4, 12, 0
	}), twiceAndFair},
	{"hot-unequal", "One name, clients of 4, 12, 20 and 28 callers, hold 200 µs", oneRedis, hot(goMutexes), contended.with(func(w *workload) {
		w.clients, w.callersEach, w.unequal = 4, 16, true
	}), twiceAndFair},
	{"hot-alone", "One name, 8 clients x 1 caller, hold 200 µs", oneRedis, hot(goMutexes), contended.with(func(w *workload) { w.callersEach = 1 }), []target{fair}},
	{"hot-crowded", "One name, 8 clients x 128 callers, hold 200 µs", oneRedis, hot(goMutexes), contended.with(func(w *workload) { w.callersEach, w.stretch = 128, 8 }), twice},
	{"hot-far", "2 ms away with jitter: One name, 4 clients x 16 callers, hold 200 µs", jittery, hot(goMutexes), contended.with(func(w *workload) {
		w.clients, w.callersEach, w.stretch = 4, 16, 16
	}), []target{{cyclesPerSecond, 5, true}, {p99Wait, 0.1, true}, fair}},
	{"hot-replica", "With a replica: " + contendedTitle, replicatedRedis, hot(replicatedMutexes), contended, twiceAndFair},
	{"hot-cluster", "Cluster: " + contendedTitle, redisCluster, hot(goMutexes), contended, twiceAndFair},
	{"hot-zk", "ZooKeeper: " + contendedTitle, oneZooKeeper, hot(zooKeeperMutexes), contended.with(func(w *workload) { w.stretch = 4 }), twiceAndFair},
	{"hot-pg", "PostgreSQL: " + contendedTitle, onePostgres, hot(postgresMutexes), contended.with(func(w *workload) { w.stretch = 4 }), twiceAndFair},
	{"hot-quorum", "Quorum: " + contendedTitle, threeRedises, hot(quorumMutexes), contended, twice},
	{"hot-files", "Files: " + contendedTitle, directory, hot(fileMutexes), contended, []target{fair}},
}

// ordinaryRows are traffic as most programs have it: arrivals that do not wait for each other, or an uneven link.
func ordinaryRows() (rows []row) {
	arriving := func(rate int) workload {
		return single.with(func(w *workload) { w.rate, w.paced, w.stretch = rate, true, max(400/rate, 1) })
	}
	for _, rate := range []int{100, 1000, 10_000} {
		rows = append(rows, row{fmt.Sprint("open-", rate), fmt.Sprint(rate, " arrivals a second"), oneRedis, goMutexes, arriving(rate), nearlyLevel})
	}
	rows = append(rows,
		row{"open-lru", "With volatile-lru: 100 arrivals a second", evictingRedis, goMutexes, arriving(100), nearlyLevel},
		row{"open-cluster", "Cluster: 100 arrivals a second", redisCluster, goMutexes, arriving(100), nearlyLevel},
		row{"open-far", "2 ms away with jitter: 1000 arrivals a second", jittery, goMutexes, arriving(1000), level})
	for _, callers := range []int{8, 48, 1024} {
		r := distinctRow("jitter", "2 ms away with jitter: ", jittery, goMutexes, callers, []target{level[0], {p99Wait, 1.3, true}})
		r.work.stretch = 2
		rows = append(rows, r)
	}
	return rows
}

var loadRows = []row{
	distinctRow("near", "", oneRedis, goMutexes, 4, level),
	distinctRow("near", "", oneRedis, goMutexes, 64, level),
	distinctRow("near", "", oneRedis, goMutexes, 4096, twice),
	{"near-skewed", "256 callers, a fifth of the cycles on 8 hot names", oneRedis, goMutexes, distinct.with(func(w *workload) { w.names, w.fresh = skewedNames, false }), level},
	distinctRow("replica", "With a replica: ", replicatedRedis, replicatedMutexes, 1, level),
	distinctRow("replica", "With a replica: ", replicatedRedis, replicatedMutexes, 256, twice),
	distinctRow("cluster", "Cluster: ", redisCluster, goMutexes, 256, timesTheBestPeer(1)),
	distinctRow("cluster", "Cluster: ", redisCluster, goMutexes, 4096, timesTheBestPeer(1)),
}

// The rows for modes hold for no time: two cores could not run many spinning holders at once.
var featureRows = []row{
	{"read-write", "One name, 64 callers, 90% reads", oneRedis, readWriteLocks, contended.with(func(w *workload) {
		w.hold, w.modes = 0, append(slices.Repeat([]mode{reading}, 9), writing)
	}), twice},
	{"semaphore", "10 permits, 64 callers", oneRedis, semaphores, contended.with(func(w *workload) { w.hold, w.modes = 0, []mode{onePermit} }), twice},
	{"lock-all", "64 callers, 4 names at a time", oneRedis, groupLocks, many, level},
	{"refused", "64 callers, each refused one of 1,000 names that are held", oneRedis, refusers(1000), many, level},
	{"extend", "64 callers, who extend a TTL hold", oneRedis, extenders, many, level},
	{"http-64", "httpguard: 64 clients", oneRedis, httpGuards, many, nearlyLevel},
	{"command", "baton run on files, with the command true", directory, commands, single, timesTheBestPeer(0.33)},
	{"script", "baton acquire and baton release, on Redis", oneRedis, scripts, single, level},
}

var otherStoreRows = []row{
	{"memory", "Memory: " + singleTitle, directory, memoryMutexes, single, nil},
	{"file-single", "Files: " + singleTitle, directory, fileMutexes, single.with(func(w *workload) { w.fresh = false }), nil},
	distinctRow("quorum", "Quorum: ", threeRedises, quorumMutexes, 1, nearlyLevel),
	distinctRow("quorum", "Quorum: ", threeRedises, quorumMutexes, 256, twice),
	distinctRow("pg", "PostgreSQL: ", onePostgres, postgresMutexes, 1, nearlyLevel),
	distinctRow("pg", "PostgreSQL: ", onePostgres, postgresMutexes, 64, twice),
	distinctRow("pg", "PostgreSQL: ", onePostgres, postgresMutexes, 256, twice),
	distinctRow("zk", "ZooKeeper: ", oneZooKeeper, zooKeeperMutexes, 1, nearlyLevel),
	distinctRow("zk", "ZooKeeper: ", oneZooKeeper, zooKeeperMutexes, 256, twice),
}
