package main

import "time"

// workload is one row of the benchmark. A cycle is: lock, hold, unlock, pause.
type workload struct {
	name        string // for -rows
	title       string
	clients     int
	callersEach int
	oneName     bool // otherwise each caller has a name of its own
	hold, pause time.Duration
	targets     []target
}

// target bounds a metric from its worse side.
type target struct {
	metric   *metric
	bound    float64
	relative bool // bound is a ratio to the peer that is best at this metric
}

var workloads = []workload{
	{
		name: "distinct", title: "256 callers, distinct names",
		clients: 1, callersEach: 256,
		targets: []target{{cyclesPerSecond, 2, true}, {serverCPU, 0.6, true}},
	},
	{
		name: "contended", title: "One name, 8 clients x 8 callers, hold 200 µs, pause 1 ms",
		clients: 8, callersEach: 8, oneName: true, hold: 200 * time.Microsecond, pause: time.Millisecond,
		targets: []target{{cyclesPerSecond, 2, true}, {p99Wait, 0.2, true}, {fairness, 0.99, false}},
	},
	{
		name: "single", title: "One caller",
		clients: 1, callersEach: 1,
		targets: []target{{roundTrips, 2, false}, {cyclesPerSecond, 0.9, true}},
	},
}
