//go:build unix

package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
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
				slices.SortStableFunc(locks, worstFirst)
				if live {
					fmt.Print(clearScreen)
					if _, height, err := term.GetSize(syscall.Stdout); err == nil && height > 2 {
						locks = locks[:min(len(locks), height-2)]
					}
				}
				return printTop(os.Stdout, locks)
			})
		}),
	}
}

// oldest returns the zero Claim if there are none.
func oldest(claims []baton.Claim) baton.Claim {
	if len(claims) == 0 {
		return baton.Claim{}
	}
	return slices.MaxFunc(claims, func(a, b baton.Claim) int { return cmp.Compare(a.Age, b.Age) })
}

func worstFirst(a, b lockStatus) int {
	return cmp.Or(cmp.Compare(oldest(b.Waiters).Age, oldest(a.Waiters).Age),
		cmp.Compare(len(b.Waiters), len(a.Waiters)), cmp.Compare(oldest(b.Holders).Age, oldest(a.Holders).Age))
}

// printTop describes each lock by its oldest holder.
func printTop(out io.Writer, locks []lockStatus) error {
	buffered := bufio.NewWriter(out)
	table := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tSTATE\tHOLDERS\tMODE\tHOST\tPID\tLABEL\tAGE\tWAITERS\tLONGEST WAIT")
	for _, lock := range locks {
		state, holder, wait := "free", unknownHolder, "-"
		if len(lock.Holders) > 0 {
			state, holder = holderState(oldest(lock.Holders)), who(oldest(lock.Holders))
		}
		if len(lock.Waiters) > 0 {
			wait = oldest(lock.Waiters).Age.Round(100 * time.Millisecond).String()
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%d\t%s\n", cell(lock.Name), state, len(lock.Holders), holder, len(lock.Waiters), wait)
	}
	return outputExit(cmp.Or(table.Flush(), buffered.Flush()))
}
