//go:build unix

package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/mattn/go-runewidth"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/batonlock/baton"
)

func newTopCommand(store *storeFlag) *cobra.Command {
	return &cobra.Command{
		Use:   "top [PREFIX]",
		Short: "Show a row for each lock, the longest wait first",
		Long: `Show a row for each lock, the longest wait first.

On a terminal the view is live, until Ctrl-C. Elsewhere it is printed once.`,
		Example: `  baton top
  baton top stock: | head`,
		Args: optionalPrefix,
		RunE: store.with(func(ctx context.Context, c *baton.Client, args []string) error {
			if err := needStdout(); err != nil {
				return err
			}
			live := term.IsTerminal(syscall.Stdout)
			return showLocks(ctx, c, args, live, func(locks []lockStatus) error {
				if slices.SortStableFunc(locks, worstFirst); !live {
					return printTop(os.Stdout, locks, math.MaxInt)
				}
				return drawTop(locks)
			})
		}),
	}
}

// drawTop fills the terminal's window with the first of the locks. A row that is cut short ends in dots.
func drawTop(locks []lockStatus) error {
	width, height, err := term.GetSize(syscall.Stdout)
	if err != nil || width == 0 {
		width, height = 80, 24
	}
	shown := min(len(locks), max(height-3, 1)) // beside the heading, the footer and the cursor
	var text strings.Builder
	_ = printTop(&text, locks[:shown], max(width*2/5, 8)) // a Builder does not fail
	fmt.Fprintf(&text, "%d of %d locks, at %s", shown, len(locks), time.Now().Format(time.TimeOnly))
	frame := bytes.NewBufferString(clearScreen)
	for line := range strings.SplitSeq(text.String(), "\n") {
		frame.WriteString(runewidth.Truncate(line, width, "...") + "\n")
	}
	_, err = frame.WriteTo(os.Stdout)
	return outputExit(err)
}

// oldest returns the zero Claim if there are none.
func oldest(claims []baton.Claim) baton.Claim {
	if len(claims) == 0 {
		return baton.Claim{}
	}
	return slices.MaxFunc(claims, func(a, b baton.Claim) int { return cmp.Compare(a.Age, b.Age) })
}

// oldestActive returns the oldest of the holders that have not let go, and how many they are.
func oldestActive(holders []baton.Claim) (first baton.Claim, count int) {
	for _, c := range holders {
		if c.Released {
			continue
		}
		if count++; count == 1 || c.Age > first.Age {
			first = c
		}
	}
	return first, count
}

func worstFirst(a, b lockStatus) int {
	aHolder, _ := oldestActive(a.Holders)
	bHolder, _ := oldestActive(b.Holders)
	return cmp.Or(cmp.Compare(oldest(b.Waiters).Age, oldest(a.Waiters).Age), cmp.Compare(len(b.Waiters), len(a.Waiters)),
		cmp.Compare(bHolder.Age, aHolder.Age))
}

// printTop describes each lock by its oldest holder. The columns that matter most come first.
func printTop(out io.Writer, locks []lockStatus, nameWidth int) error {
	var rows table
	rows.add("NAME", "WAITERS", "LONGEST", "STATE", "AGE", "HOST", "PID", "MODE", "HOLDERS", "LABEL")
	for _, lock := range locks {
		wait := "-"
		if len(lock.Waiters) > 0 {
			wait = formatDuration(oldest(lock.Waiters).Age)
		}
		state, holder := "free", unknownHolder
		shown, count := oldestActive(lock.Holders)
		if count == 0 {
			shown = oldest(lock.Holders)
		}
		if len(lock.Holders) > 0 {
			state, holder = holderState(shown), cellsOf(shown)
		}
		rows.add(shorten(cell(lock.Name), nameWidth), strconv.Itoa(len(lock.Waiters)), wait,
			state, holder.age, holder.host, holder.pid, holder.mode, strconv.Itoa(count), holder.label)
	}
	return rows.print(out)
}

// shorten drops the middle of text that is longer than width, since names often differ only at one end.
func shorten(text string, width int) string {
	if runewidth.StringWidth(text) <= width {
		return text
	}
	kept := (width - len("...")) / 2
	return runewidth.Truncate(text, kept, "") + "..." + runewidth.TruncatePrefix(text, kept, "")
}
