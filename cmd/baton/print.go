//go:build unix

package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"

	"github.com/batonlock/baton"
)

// tablePage is how many locks are aligned together, which bounds the memory.
const tablePage = 1000

func printTable(out io.Writer, found lockSeq) error {
	buffered := bufio.NewWriter(out)
	table := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	flush := func() error { return outputExit(cmp.Or(table.Flush(), buffered.Flush())) }
	const heading = "NAME\tSTATE\tMODE\tHOST\tPID\tLABEL\tAGE\tLEFT\tFENCE"
	count := 0
	for info, err := range found {
		if err != nil {
			return cmp.Or(flush(), err)
		}
		if count++; count == 1 {
			fmt.Fprintln(table, heading)
		}
		name := cell(info.Name)
		if len(info.Holders)+len(info.Waiters) == 0 {
			fmt.Fprintln(table, name+"\tfree"+strings.Repeat("\t-", 7))
		}
		for _, c := range info.Holders {
			switch {
			case c.Foreign:
				fmt.Fprintf(table, "%s\tforeign\t-\t-\t-\t-\t-\t%s\t-\n", name, timeLeft(c))
			case c.Released:
				fmt.Fprintf(table, "%s\treleased\t%s\t%s\t%d\n", name, who(c), timeLeft(c), c.Fence)
			case c.Revoked:
				fmt.Fprintf(table, "%s\trevoked\t%s\t%s\t%d\n", name, who(c), timeLeft(c), c.Fence)
			default:
				fmt.Fprintf(table, "%s\theld\t%s\t%s\t%d\n", name, who(c), timeLeft(c), c.Fence)
			}
		}
		for i, c := range info.Waiters {
			fmt.Fprintf(table, "%s\twaiting:%d\t%s\t-\t-\n", name, i+1, who(c))
		}
		if r := info.lastRun; r != nil {
			fmt.Fprintf(table, "\nlast run: %s\n", describeRun(r))
		}
		if count%tablePage == 0 {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	if count == 0 {
		fmt.Fprintln(table, heading)
	}
	return flush()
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

// who returns the cells from MODE to AGE.
func who(c baton.Claim) string {
	if c.Foreign {
		return "-\t-\t-\t-\t-"
	}
	mode := c.Mode
	if c.Limit > 0 {
		mode += fmt.Sprintf(":%d/%d", c.Permits, c.Limit)
	}
	return fmt.Sprintf("%s\t%s\t%d\t%s\t%v", mode, cell(c.Host), c.PID, cell(c.Label), c.Age.Round(100*time.Millisecond))
}

func timeLeft(c baton.Claim) string {
	if c.Left < 0 {
		return "-"
	}
	return c.Left.Round(100 * time.Millisecond).String()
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

type lockJSON struct {
	Name    string      `json:"name"`
	Holders []claimJSON `json:"holders"`
	Waiters []claimJSON `json:"waiters"`
	LastRun *baton.Run  `json:"last_run,omitempty"`
}

type claimJSON struct {
	Mode     string `json:"mode"`
	Permits  int    `json:"permits,omitempty"`
	Limit    int    `json:"limit,omitempty"`
	Host     string `json:"host"`
	PID      int    `json:"pid"`
	Label    string `json:"label"`
	AgeMS    int64  `json:"age_ms"`
	LeftMS   int64  `json:"left_ms,omitempty"`
	Fence    int64  `json:"fence,omitempty"`
	Released bool   `json:"released,omitempty"`
	Revoked  bool   `json:"revoked,omitempty"`
	Foreign  bool   `json:"foreign,omitempty"`
}

func claimsJSON(claims []baton.Claim) []claimJSON {
	out := make([]claimJSON, len(claims))
	for i, c := range claims {
		out[i] = claimJSON{c.Mode, c.Permits, c.Limit, c.Host, c.PID, c.Label,
			c.Age.Milliseconds(), max(c.Left, 0).Milliseconds(), c.Fence, c.Released, c.Revoked, c.Foreign}
	}
	return out
}

func printJSON(out io.Writer, found lockSeq) error {
	buffered := bufio.NewWriter(out)
	for info, err := range found {
		var line []byte
		if err == nil {
			line, err = json.Marshal(lockJSON{info.Name, claimsJSON(info.Holders), claimsJSON(info.Waiters), info.lastRun})
		}
		if err != nil {
			return cmp.Or(outputExit(buffered.Flush()), err)
		}
		// encoding/json lets some control characters through, such as U+009B.
		for _, r := range string(line) {
			if strconv.IsGraphic(r) {
				_, _ = buffered.WriteRune(r) // the error stays until WriteByte
				continue
			}
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(buffered, `\u%04x`, unit)
			}
		}
		if err := buffered.WriteByte('\n'); err != nil {
			return outputExit(err)
		}
	}
	return outputExit(buffered.Flush())
}

func outputExit(err error) error {
	if err == nil {
		return nil
	}
	return &exit{status: exitOS, reason: err}
}
