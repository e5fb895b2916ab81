package main

import (
	"bytes"
	"fmt"
	"html"
	"io"
	"math"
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

// chart draws each ratio as a bar from 1x, on a logarithmic scale.
func chart(lines []summary) []byte {
	const width, top, step, even, perDoubling = 960, 50, 18, 700.0, 60.0
	x := func(ratio float64) float64 { return even + perDoubling*min(max(math.Log2(ratio), -3.3), 3.3) }
	bottom := top + step*len(lines)
	var b bytes.Buffer
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">`+"\n", width, bottom+10)
	fmt.Fprintln(&b, `<rect width="100%" height="100%" fill="white"/>`)
	fmt.Fprintf(&b, `<text x="%v" y="18" text-anchor="middle" font-weight="bold">baton's cycles a second, as a multiple of the best peer's</text>`+"\n", even)
	for _, ratio := range []float64{0.25, 0.5, 1, 2, 4, 8} {
		fmt.Fprintf(&b, `<path d="M%v %dV%d" stroke="#ccc"/><text x="%[1]v" y="40" text-anchor="middle">%[4]vx</text>`+"\n", x(ratio), top-4, bottom, ratio)
	}
	for i, s := range lines {
		y, end := top+step*i, x(s.ratio())
		colour, label, anchor := "#2b6cb0", end+4, "start"
		if end < even {
			colour, label, anchor = "#c05621", end-4, "end"
		}
		fmt.Fprintf(&b, `<text x="450" y="%d" text-anchor="end">%s</text>`, y+11, html.EscapeString(s.title))
		fmt.Fprintf(&b, `<rect x="%.1f" y="%d" width="%.1f" height="13" fill="%s"/>`, min(end, even), y, math.Abs(end-even), colour)
		fmt.Fprintf(&b, `<text x="%.1f" y="%d" text-anchor="%s">%.2f</text>`+"\n", label, y+11, anchor, s.ratio())
	}
	fmt.Fprintln(&b, "</svg>")
	return b.Bytes()
}
