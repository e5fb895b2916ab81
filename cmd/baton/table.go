//go:build unix

package main

import (
	"bufio"
	"io"
	"strings"

	"github.com/mattn/go-runewidth"
)

// maxColumnWidth keeps one very long cell from widening every row. It sticks out of its column instead.
const maxColumnWidth = 80

// A table aligns text by its width on a terminal. text/tabwriter counts characters, and some are twice as wide.
type table struct {
	rows   [][]string
	widths []int
}

func (t *table) add(cells ...string) {
	t.rows = append(t.rows, cells)
	for i, cell := range cells {
		if i == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		if width := runewidth.StringWidth(cell); width <= maxColumnWidth {
			t.widths[i] = max(t.widths[i], width)
		}
	}
}

func (t *table) print(out io.Writer) error {
	buffered := bufio.NewWriter(out) // its Flush reports any write that failed
	for _, row := range t.rows {
		last := len(row) - 1
		for i, cell := range row[:last] {
			_, _ = buffered.WriteString(cell + strings.Repeat(" ", max(t.widths[i]-runewidth.StringWidth(cell), 0)+2))
		}
		_, _ = buffered.WriteString(row[last] + "\n")
	}
	return outputExit(buffered.Flush())
}
