//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/resend"
)

const (
	watchInterval = time.Second
	clearScreen   = "\x1b[H\x1b[2J"
)

// A lockStatus is a lock as it is shown.
type lockStatus struct {
	baton.Info
	lastRun *baton.Run // only for status
}

func newStatusCommand(store *storeFlag) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [flags] NAME",
		Short: "Show who holds a lock, who waits, and the last run of --once-per",
		Example: `  baton status nightly
  baton status --json nightly | jq '.holders[0].fence'`,
		Args: wantArgs("NAME"),
	}
	v := newPrinter(cmd, "print again whenever the holders change")
	cmd.RunE = store.with(func(ctx context.Context, c *baton.Client, args []string) error {
		show := func(info baton.Info, err error) error {
			if err != nil {
				return storeExit(err)
			}
			last, err := c.LastRun(ctx, args[0])
			if err != nil && !errors.Is(err, baton.ErrUnsupported) {
				say(err.Error()) // the holders are worth showing all the same
			}
			return v.print([]lockStatus{{info, last}})
		}
		if !v.watch {
			return show(c.Inspect(ctx, args[0]))
		}
		for info, err := range c.Watch(ctx, args[0]) {
			if err := show(info, err); err != nil {
				return err
			}
		}
		return nil
	})
	return cmd
}

func newListCommand(store *storeFlag) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls [flags] [PREFIX]",
		Short: "List the locks in use, by name",
		Example: `  baton ls
  baton ls --watch stock:`,
		Args: optionalPrefix,
	}
	v := newPrinter(cmd, "print again every second")
	cmd.RunE = store.with(func(ctx context.Context, c *baton.Client, args []string) error {
		return showLocks(ctx, c, args, v.watch, v.print)
	})
	return cmd
}

func optionalPrefix(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return wantArgs("[PREFIX]")(cmd, args)
}

// showLocks gives show the locks under the prefix in args, sorted by name. If live is set it does
// so every second, and sits out an outage once the store has answered.
func showLocks(ctx context.Context, c *baton.Client, args []string, live bool, show func([]lockStatus) error) error {
	for first := true; ; first = false {
		locks, err := sortedLocks(ctx, c, append(args, "")[0])
		if err == nil {
			err = show(locks)
		}
		if !live || err != nil && (first || !resend.IsOutage(err)) {
			return storeExit(err)
		} else if err != nil {
			say(err.Error())
		}
		time.Sleep(watchInterval)
	}
}

func sortedLocks(ctx context.Context, c *baton.Client, prefix string) (locks []lockStatus, err error) {
	for info, err := range c.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		locks = append(locks, lockStatus{Info: info})
	}
	slices.SortFunc(locks, func(a, b lockStatus) int { return strings.Compare(a.Name, b.Name) })
	return locks, nil
}

// A printer prints locks as its command's flags say.
type printer struct{ asJSON, watch, printed bool }

func newPrinter(cmd *cobra.Command, watchUsage string) *printer {
	v := new(printer)
	cmd.Flags().BoolVar(&v.asJSON, "json", false, "print a line of JSON for each lock")
	cmd.Flags().BoolVar(&v.watch, "watch", false, watchUsage)
	return v
}

func (v *printer) print(found []lockStatus) error {
	if err := needStdout(); err != nil {
		return err
	}
	if v.watch && !v.asJSON && term.IsTerminal(syscall.Stdout) {
		fmt.Print(clearScreen)
	} else if v.printed {
		fmt.Println()
	}
	if v.printed = true; v.asJSON {
		return printJSON(os.Stdout, found)
	}
	return printTable(os.Stdout, found)
}
