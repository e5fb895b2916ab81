//go:build unix

package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"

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

// drawTop fills the terminal's window with the first of the locks. The terminal cuts long rows short.
func drawTop(locks []lockStatus) error {
	const wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
	width, height, err := term.GetSize(syscall.Stdout)
	if err != nil || width == 0 {
		width, height = 80, 24
	}
	shown := min(len(locks), max(height-3, 1)) // beside the heading, the footer and the cursor
	frame := bytes.NewBufferString(clearScreen + wrapOff)
	_ = printTop(frame, locks[:shown], max(width*2/5, 8)) // a Buffer does not fail
	fmt.Fprintf(frame, "%d of %d locks, at %s\n%s", shown, len(locks), time.Now().Format(time.TimeOnly), wrapOn)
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
	buffered := bufio.NewWriter(out)
	table := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tWAITERS\tLONGEST\tSTATE\tAGE\tHOST\tPID\tMODE\tHOLDERS\tLABEL")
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
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s\t%s\t%s\t%d\t%s\n", shorten(cell(lock.Name), nameWidth), len(lock.Waiters), wait,
			state, holder.age, holder.host, holder.pid, holder.mode, count, holder.label)
	}
	return outputExit(cmp.Or(table.Flush(), buffered.Flush()))
}

// shorten drops the middle of text that is longer than width, since names often differ only at one end.
func shorten(text string, width int) string {
	runes := []rune(text)
	if len(runes) <= width {
		return text
	}
	kept := (width - len("...")) / 2
	return string(runes[:kept]) + "..." + string(runes[len(runes)-kept:])
}
