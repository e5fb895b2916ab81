//go:build unix

package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/batonlock/baton"
)

func printTable(out io.Writer, found []lockStatus) error {
	var rows table
	rows.add("NAME", "STATE", "MODE", "HOST", "PID", "LABEL", "AGE", "LEFT", "FENCE")
	var lastRuns string
	for _, info := range found {
		add := func(state string, c claimCells, left, fence string) {
			rows.add(cell(info.Name), state, c.mode, c.host, c.pid, c.label, c.age, left, fence)
		}
		if len(info.Holders)+len(info.Waiters) == 0 {
			add("free", unknownHolder, "-", "-")
		}
		for _, c := range info.Holders {
			fence := strconv.FormatInt(c.Fence, 10)
			if c.Foreign {
				fence = "-"
			}
			add(holderState(c), cellsOf(c), formatDuration(c.Left), fence)
		}
		for i, c := range info.Waiters {
			add("waiting:"+strconv.Itoa(i+1), cellsOf(c), "-", "-")
		}
		if info.lastRun != nil {
			lastRuns += "\nlast run: " + describeRun(info.lastRun) + "\n"
		}
	}
	if err := rows.print(out); err != nil || lastRuns == "" {
		return err
	}
	_, err := io.WriteString(out, lastRuns)
	return outputExit(err)
}

func holderState(c baton.Claim) string {
	switch {
	case c.Foreign:
		return "foreign"
	case c.Released:
		return "released"
	case c.Revoked:
		return "revoked"
	}
	return "held"
}

func describeRun(r *baton.Run) string {
	text := fmt.Sprintf("%s on %s, pid %d, from %s", cell(r.Outcome), cell(r.Host), r.PID, r.Start.Format(time.RFC3339))
	if !r.End.IsZero() {
		text += " to " + r.End.Format(time.RFC3339)
	}
	if r.Error != "" {
		text += ": " + printable(r.Error)
	} else if !r.End.IsZero() {
		text += ": exit status 0"
	}
	return text
}

// claimCells describe a claim in a table.
type claimCells struct{ mode, host, pid, label, age string }

var unknownHolder = claimCells{"-", "-", "-", "-", "-"}

func cellsOf(c baton.Claim) claimCells {
	if c.Foreign {
		return unknownHolder
	}
	mode := c.Mode
	if c.Limit > 0 {
		mode += fmt.Sprintf(":%d/%d", c.Permits, c.Limit)
	}
	return claimCells{mode, cell(c.Host), strconv.Itoa(c.PID), cell(c.Label), formatDuration(c.Age)}
}

// formatDuration shows a time that is not known, and so negative, as a dash.
func formatDuration(d time.Duration) string {
	if d < 0 {
		return "-"
	}
	return d.Round(100 * time.Millisecond).String()
}

// cell quotes text unless it is one plain word.
func cell(text string) string {
	if text == "" {
		return "-"
	}
	if quoted := strconv.Quote(text); len(quoted) != len(text)+2 || text == "-" || strings.Contains(text, " ") {
		return quoted
	}
	return text
}

func outputExit(err error) error {
	if err == nil {
		return nil
	}
	return &exit{status: exitOS, reason: err}
}
