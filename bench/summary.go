package main

import (
	"fmt"
	"io"
	"slices"
)

// nearLimit is the share of the rate of a lock inside one process that counts as meeting its target.
const nearLimit = 0.85

// summary is a row's throughput in one line.
type summary struct {
	title, peer        string
	own, best, fastest float64 // fastest includes the reckless
	target             float64 // zero if there is none
	limit              float64 // of a lock inside one process; zero if the row has none
}

func (s summary) ratio() float64 { return s.own / s.best }

// summarise returns nothing if the row ran without the subject or without a peer.
func summarise(r row, results []result) []summary {
	s := summary{title: r.title}
	for _, res := range results {
		rate := cyclesPerSecond.median(res.samples)
		switch role := res.contender.role; {
		case role == subject:
			s.own = rate
		case role == peer && rate > s.best:
			s.best, s.peer, s.fastest = rate, res.contender.name, max(s.fastest, rate)
		case role == local:
			s.limit = rate
		case role == reckless:
			s.fastest = max(s.fastest, rate)
		}
	}
	if i := slices.IndexFunc(r.targets, func(t target) bool { return t.metric == cyclesPerSecond }); i >= 0 {
		s.target = r.targets[i].bound
	}
	if s.own == 0 || s.best == 0 {
		return nil
	}
	return []summary{s}
}

func writeSummary(out io.Writer, lines []summary) {
	fmt.Fprintln(out, "\n### Summary, in cycles a second")
	writeHeader(out, "Work", "baton", "Best peer", "Ratio", "Of a mutex", "Target")
	for _, s := range lines {
		ratio, share, target := fmt.Sprintf("%.2fx", s.ratio()), unknown, unknown
		if s.fastest > s.best {
			ratio += fmt.Sprintf(" (%.2fx of the fastest)", s.own/s.fastest)
		}
		if s.limit > 0 {
			share = fmt.Sprintf("%.0f%%", 100*s.own/s.limit)
		}
		switch {
		case s.target == 0:
		case s.ratio() >= s.target:
			target = fmt.Sprintf("%vx, met", s.target)
		case s.limit > 0 && s.own >= nearLimit*s.limit:
			target = "near the limit, met"
		default:
			target = fmt.Sprintf("%vx, missed", s.target)
		}
		writeRow(out, s.title, fmt.Sprintf("%.0f", s.own), fmt.Sprintf("%.0f %s", s.best, s.peer), ratio, share, target)
	}
}
