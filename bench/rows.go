package main

import (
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
	crowded   = workload{clients: 8, callersEach: 32, names: oneName, hold: contended.hold, pause: contended.pause, stretch: 4}
	single    = workload{clients: 1, callersEach: 1, names: oneName}
)

const (
	distinctTitle  = "256 callers, distinct names"
	contendedTitle = "One name, 8 clients x 8 callers, hold 200 µs, pause 1 ms"
	crowdedTitle   = "One name, 8 clients x 32 callers, hold 200 µs, pause 1 ms, samples 4 times as long"
	singleTitle    = "One caller"
)

// timesTheBestPeer is a target for throughput alone.
func timesTheBestPeer(ratio float64) []target { return []target{{cyclesPerSecond, ratio, true}} }

var rows = []row{
	{"distinct", distinctTitle, oneRedis, redisMutexes, distinct, []target{{cyclesPerSecond, 2, true}, {serverCPU, 0.6, true}}},
	{
		"contended", contendedTitle, oneRedis, redisMutexes, contended,
		[]target{{cyclesPerSecond, 2, true}, {p99Wait, 0.2, true}, {fairness, 0.99, false}},
	},
	{"single", singleTitle, oneRedis, redisMutexes, single, []target{{roundTrips, 2, false}, {cyclesPerSecond, 0.9, true}}},

	{"quorum-distinct", "Quorum: " + distinctTitle, threeRedises, quorumMutexes, distinct, timesTheBestPeer(2)},
	{"quorum-contended", "Quorum: " + contendedTitle, threeRedises, quorumMutexes, contended, timesTheBestPeer(2)},
	{"quorum-single", "Quorum: " + singleTitle, threeRedises, quorumMutexes, single, nil},

	{"zk-distinct", "ZooKeeper: " + distinctTitle, oneZooKeeper, zooKeeperMutexes, distinct, timesTheBestPeer(0.9)},
	{"zk-contended", "ZooKeeper: " + contendedTitle, oneZooKeeper, zooKeeperMutexes, contended, timesTheBestPeer(0.9)},
	{"zk-crowded", "ZooKeeper: " + crowdedTitle, oneZooKeeper, zooKeeperMutexes, crowded, timesTheBestPeer(2)},
	{"zk-single", "ZooKeeper: " + singleTitle, oneZooKeeper, zooKeeperMutexes, single, timesTheBestPeer(0.9)},
}
