package main

import (
	"math"
	"slices"
	"strconv"
	"time"
)

// sample is what one contender did on one workload in one round.
type sample struct {
	duration   time.Duration
	cycles     []int           // by caller, those that never got the lock included
	clientOf   []int           // by caller; nil for Java
	waits      []time.Duration // sorted; a wait still pending at the end counts for as long as it had lasted
	overlaps   int
	cycleTimes []time.Duration // sorted; of paced work
	serverCPU  time.Duration
	scriptTime time.Duration
	roundTrips float64 // NaN where they cannot be counted
}

// tally is what one caller did. Bench.java sends it as JSON.
type tally struct {
	Cycles, Overlaps int
	Waits            []time.Duration
	cycleTimes       []time.Duration // of paced work
}

func newSample(duration time.Duration, tallies []tally) sample {
	s := sample{duration: duration, roundTrips: math.NaN()}
	for _, t := range tallies {
		s.cycles = append(s.cycles, t.Cycles)
		s.waits = append(s.waits, t.Waits...)
		s.cycleTimes = append(s.cycleTimes, t.cycleTimes...)
		s.overlaps += t.Overlaps
	}
	slices.Sort(s.waits)
	slices.Sort(s.cycleTimes)
	return s
}

// metric is one column of the report.
type metric struct {
	title          string
	higherIsBetter bool
	decimals       int
	of             func(sample) float64
}

var (
	cyclesPerSecond = &metric{"Cycles/s", true, 0, sample.speed}
	serverCPU       = &metric{"Server CPU, µs/cycle", false, 1, func(s sample) float64 { return s.serverCPU.Seconds() * 1e6 / s.totalCycles() }}
	scriptTime      = &metric{"Scripts and INFO, µs/cycle", false, 1, func(s sample) float64 { return s.scriptTime.Seconds() * 1e6 / s.totalCycles() }}
	roundTrips      = &metric{"Round trips/cycle", false, 2, func(s sample) float64 { return s.roundTrips / s.totalCycles() }}
	p99Wait         = &metric{"p99 wait, ms", false, 2, func(s sample) float64 { return percentile(s.waits, 99).Seconds() * 1e3 }}
	medianWait      = &metric{"Median wait, ms", false, 2, func(s sample) float64 { return percentile(s.waits, 50).Seconds() * 1e3 }}
	fairness        = &metric{"Jain fairness", true, 3, sample.fairness}

	metrics = []*metric{cyclesPerSecond, serverCPU, scriptTime, roundTrips, medianWait, p99Wait, fairness}
)

func (s sample) speed() float64 {
	if len(s.cycleTimes) > 0 {
		return 1 / percentile(s.cycleTimes, 50).Seconds()
	}
	return s.totalCycles() / s.duration.Seconds()
}

// fairness is the lower of that across callers, and that across clients of a caller's mean share.
func (s sample) fairness() float64 {
	var byCaller, byClient []float64
	cycles, callers := map[int]float64{}, map[int]float64{}
	for i, n := range s.cycles {
		if byCaller = append(byCaller, float64(n)); s.clientOf != nil {
			cycles[s.clientOf[i]] += float64(n)
			callers[s.clientOf[i]]++
		}
	}
	if s.clientOf == nil {
		return jain(byCaller)
	}
	for client := range cycles {
		byClient = append(byClient, cycles[client]/callers[client])
	}
	return min(jain(byCaller), jain(byClient))
}

func (s sample) totalCycles() float64 {
	total := 0
	for _, n := range s.cycles {
		total += n
	}
	return float64(total)
}

func (m *metric) median(samples []sample) float64 {
	var values []float64
	for _, s := range samples {
		values = append(values, m.of(s))
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func (m *metric) atLeastAsGood(a, b float64) bool {
	if m.higherIsBetter {
		return a >= b
	}
	return a <= b
}

func (m *metric) round(value float64) float64 {
	scale := math.Pow10(m.decimals)
	return math.Round(value*scale) / scale
}

func (m *metric) format(value float64) string {
	if math.IsNaN(value) {
		return unknown
	}
	return strconv.FormatFloat(value, 'f', m.decimals, 64)
}

// percentile returns the nearest-rank percentile.
func percentile(sorted []time.Duration, percent int) time.Duration {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[(len(sorted)*percent+99)/100-1]
}

// jain is 1 when all shares are equal, and 1/n when one of n has everything.
func jain(shares []float64) float64 {
	var sum, squares float64
	for _, share := range shares {
		sum += share
		squares += share * share
	}
	return sum * sum / (float64(len(shares)) * squares)
}
