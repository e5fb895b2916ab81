//go:build unix

package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/batonlock/baton"
)

func printTable(out io.Writer, found []lockStatus) error {
	buffered := bufio.NewWriter(out)
	table := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tSTATE\tMODE\tHOST\tPID\tLABEL\tAGE\tLEFT\tFENCE")
	for _, info := range found {
		name := cell(info.Name)
		if len(info.Holders)+len(info.Waiters) == 0 {
			fmt.Fprintln(table, name+"\tfree"+strings.Repeat("\t-", 7))
		}
		for _, c := range info.Holders {
			fence := strconv.FormatInt(c.Fence, 10)
			if c.Foreign {
				fence = "-"
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", name, holderState(c), cellsOf(c), formatDuration(c.Left), fence)
		}
		for i, c := range info.Waiters {
			fmt.Fprintf(table, "%s\twaiting:%d\t%s\t-\t-\n", name, i+1, cellsOf(c))
		}
		if r := info.lastRun; r != nil {
			fmt.Fprintf(table, "\nlast run: %s\n", describeRun(r))
		}
	}
	return outputExit(cmp.Or(table.Flush(), buffered.Flush()))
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

// String returns the cells from MODE to AGE.
func (c claimCells) String() string {
	return strings.Join([]string{c.mode, c.host, c.pid, c.label, c.age}, "\t")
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
