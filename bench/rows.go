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

var rows = []row{
	{
		name: "distinct", title: "256 callers, distinct names",
		deploy: oneRedis, contenders: redisMutexes,
		work:    workload{clients: 1, callersEach: 256, names: distinctNames},
		targets: []target{{cyclesPerSecond, 2, true}, {serverCPU, 0.6, true}},
	},
	{
		name: "contended", title: "One name, 8 clients x 8 callers, hold 200 µs, pause 1 ms",
		deploy: oneRedis, contenders: redisMutexes,
		work:    workload{clients: 8, callersEach: 8, names: oneName, hold: 200 * time.Microsecond, pause: time.Millisecond},
		targets: []target{{cyclesPerSecond, 2, true}, {p99Wait, 0.2, true}, {fairness, 0.99, false}},
	},
	{
		name: "single", title: "One caller",
		deploy: oneRedis, contenders: redisMutexes,
		work:    workload{clients: 1, callersEach: 1, names: oneName},
		targets: []target{{roundTrips, 2, false}, {cyclesPerSecond, 0.9, true}},
	},
}
