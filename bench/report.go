package main

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// result is one contender's samples on one workload.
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

// report writes a workload's medians, and how the subject fares against its targets, as Markdown.
func report(out io.Writer, w workload, results []result) {
	fmt.Fprintf(out, "\n### %s\n", w.title)
	header := []string{"Contender"}
	for _, m := range metrics {
		header = append(header, m.title)
	}
	writeHeader(out, append(header, "Overlaps")...)
	for _, r := range results {
		row := []string{r.contender.title}
		for _, m := range metrics {
			row = append(row, m.format(m.median(r.samples)))
		}
		writeRow(out, append(row, strconv.Itoa(r.overlaps()))...)
	}

	i := slices.IndexFunc(results, func(r result) bool { return r.contender.name == subject })
	if i < 0 || len(results) == 1 {
		return
	}
	peers := slices.Delete(slices.Clone(results), i, i+1)
	writeHeader(out, "Measure", subject, "Best peer at it", "Ratio", "Target", "Result")
	for _, t := range w.targets {
		writeRow(out, t.judge(results[i], peers)...)
	}
}

// judge returns the target's row. An absolute target is judged on the figure as printed, so that a stray background
// request does not make two round trips into more than two.
func (t target) judge(own result, peers []result) []string {
	m := t.metric
	value, best := m.median(own.samples), peers[0]
	for _, peer := range peers {
		if m.atLeastAsGood(m.median(peer.samples), m.median(best.samples)) {
			best = peer
		}
	}
	bestValue := m.median(best.samples)
	ratio := value / bestValue

	judged, goal, verdict := m.round(value), fmt.Sprint("at most ", t.bound), "missed"
	if m.higherIsBetter {
		goal = fmt.Sprint("at least ", t.bound)
	}
	if t.relative {
		judged, goal = ratio, goal+"x"
	}
	if m.atLeastAsGood(judged, t.bound) {
		verdict = "met"
	}
	return []string{
		m.title, m.format(value), fmt.Sprintf("%s (%s)", m.format(bestValue), best.contender.name),
		fmt.Sprintf("%.2fx", ratio), goal, verdict,
	}
}

func writeHeader(out io.Writer, titles ...string) {
	fmt.Fprintln(out)
	writeRow(out, titles...)
	fmt.Fprintf(out, "|---%s|\n", strings.Repeat("|--:", len(titles)-1))
}

func writeRow(out io.Writer, cells ...string) {
	fmt.Fprintf(out, "| %s |\n", strings.Join(cells, " | "))
}
