//go:build unix

package main

import (
	"context"
	"fmt"
	"iter"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/batonlock/baton"
)

const (
	watchInterval = time.Second
	clearScreen   = "\x1b[H\x1b[2J"
)

type lockSeq = iter.Seq2[baton.Info, error]

func newStatusCommand(store *storeFlag) *cobra.Command {
	return newViewCommand(store, &cobra.Command{
		Use:   "status [flags] NAME",
		Short: "Show who holds a lock, and who waits",
		Example: `  baton status nightly
  baton status --json nightly | jq '.holders[0].fence'`,
		Args: wantArgs("NAME"),
	}, func(ctx context.Context, c *baton.Client, args []string) lockSeq {
		return func(yield func(baton.Info, error) bool) { yield(c.Inspect(ctx, args[0])) }
	})
}

func newListCommand(store *storeFlag) *cobra.Command {
	return newViewCommand(store, &cobra.Command{
		Use:   "ls [flags] [PREFIX]",
		Short: "List the locks in use, in no order",
		Example: `  baton ls
  baton ls --watch stock:`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			return wantArgs("[PREFIX]")(cmd, args)
		},
	}, func(ctx context.Context, c *baton.Client, args []string) lockSeq {
		return c.List(ctx, append(args, "")[0])
	})
}

// newViewCommand makes cmd print the locks that find yields.
func newViewCommand(store *storeFlag, cmd *cobra.Command, find func(context.Context, *baton.Client, []string) lockSeq) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print a line of JSON for each lock")
	watch := cmd.Flags().Bool("watch", false, "print again every second")
	cmd.RunE = store.with(func(ctx context.Context, c *baton.Client, args []string) error {
		if err := needStdout(); err != nil {
			return err
		}
		show := printTable
		if *asJSON {
			show = printJSON
		}
		redraw := *watch && !*asJSON && term.IsTerminal(syscall.Stdout)
		for first := true; ; first = false {
			if redraw {
				fmt.Print(clearScreen)
			} else if !first {
				fmt.Println()
			}
			err := show(os.Stdout, find(ctx, c, args))
			if !*watch || err != nil && (first || !isOutage(err)) {
				return storeExit(err)
			} else if err != nil {
				say(err.Error())
			}
			time.Sleep(watchInterval)
		}
	})
	return cmd
}
