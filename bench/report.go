package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
)

// unknown stands for a figure that could not be measured.
const unknown = "-"

// result is one contender's samples in one row.
type result struct {
	contender contender
	samples   []sample
}

func (r result) overlaps() int {
	total := 0
	for _, s := range r.samples {
		total += s.overlaps
	}
	return total
}

// report writes a row's medians, and how the subject fares against its targets, as Markdown.
func report(out io.Writer, targets []target, results []result) {
	header := []string{"Contender"}
	for _, m := range metrics {
		header = append(header, m.title)
	}
	writeHeader(out, append(header, "Overlaps")...)
	for _, r := range results {
		cells := []string{r.contender.title}
		for _, m := range metrics {
			cells = append(cells, m.format(m.median(r.samples)))
		}
		writeRow(out, append(cells, strconv.Itoa(r.overlaps()))...)
	}

	i := slices.IndexFunc(results, func(r result) bool { return r.contender.role == subject })
	peers := slices.DeleteFunc(slices.Clone(results), func(r result) bool { return r.contender.role != peer })
	if i < 0 || len(peers) == 0 || len(targets) == 0 {
		return
	}
	writeHeader(out, "Measure", results[i].contender.name, "Best peer at it", "Ratio", "Target", "Result")
	for _, t := range targets {
		writeRow(out, t.judge(results[i], peers)...)
	}
}

// judge returns the target's row. An absolute target is judged on the figure as printed, so that a stray background
// request does not make two round trips into more than two.
func (t target) judge(own result, peers []result) []string {
	m := t.metric
	value := m.median(own.samples)
	best, bestCell, ratioCell := math.NaN(), unknown, unknown
	for _, p := range peers {
		if v := m.median(p.samples); !math.IsNaN(v) && (math.IsNaN(best) || m.atLeastAsGood(v, best)) {
			best, bestCell, ratioCell = v, fmt.Sprintf("%s (%s)", m.format(v), p.contender.name), fmt.Sprintf("%.2fx", value/v)
		}
	}

	judged, goal, verdict := m.round(value), fmt.Sprint("at most ", t.bound), "missed"
	if m.higherIsBetter {
		goal = fmt.Sprint("at least ", t.bound)
	}
	if t.relative {
		judged, goal = value/best, goal+"x"
	}
	if m.atLeastAsGood(judged, t.bound) {
		verdict = "met"
	}
	return []string{m.title, m.format(value), bestCell, ratioCell, goal, verdict}
}

func writeHeader(out io.Writer, titles ...string) {
	fmt.Fprintln(out)
	writeRow(out, titles...)
	fmt.Fprintf(out, "|---%s|\n", strings.Repeat("|--:", len(titles)-1))
}

func writeRow(out io.Writer, cells ...string) {
	fmt.Fprintf(out, "| %s |\n", strings.Join(cells, " | "))
}
