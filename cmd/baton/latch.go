//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/batonlock/baton"
)

// checkLatchIsFree refuses a latch under a baton run of the same name, where nobody could arrive.
func checkLatchIsFree(ctx context.Context, locks *baton.Client, name string) error {
	enclosing := enclosingHolds(name)
	if len(enclosing) == 0 {
		return nil
	}
	info, err := locks.Inspect(ctx, name)
	if err != nil {
		return storeExit(err)
	}
	if err := new(acquireFlags).deadlock(info, enclosing); err != nil {
		return fmt.Errorf("%w: give the latch a name of its own", err)
	}
	return nil
}

func newArriveCommand(store *storeFlag) *cobra.Command {
	return &cobra.Command{
		Use:     "arrive NAME ID",
		Short:   "Count a worker as done at a latch",
		Example: `  ./import shard-3 && baton arrive import:7 shard-3`,
		Args:    wantArgs("NAME", "ID"),
		RunE: store.with(func(ctx context.Context, locks *baton.Client, args []string) error {
			if err := checkLatchIsFree(ctx, locks, args[0]); err != nil {
				return err
			}
			return storeExit(locks.Arrive(ctx, args[0], args[1]))
		}),
	}
}

func newAwaitCommand(store *storeFlag) *cobra.Command {
	var count int
	var wait duration
	cmd := &cobra.Command{
		Use:     "await --count N [-w DURATION] NAME",
		Short:   "Wait until so many workers have arrived at a latch",
		Example: `  baton await --count 8 -w 1h import:7 && ./publish`,
		Args:    wantArgs("NAME"),
	}
	cmd.Flags().Var(decimal[int]{&count}, "count", "wait for `N` distinct ids")
	cmd.Flags().VarP(&wait, "wait", "w", "exit 1 after this long, a second at least (default for ever)")
	cmd.RunE = store.with(func(ctx context.Context, locks *baton.Client, args []string) error {
		if !cmd.Flags().Changed("count") {
			return errors.New("--count is required: say how many workers to wait for")
		}
		if err := checkLatchIsFree(ctx, locks, args[0]); err != nil {
			return err
		}
		if wait.given {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, max(wait.Duration, time.Second))
			defer cancel()
		}
		err := locks.Await(ctx, args[0], count)
		if errors.Is(err, baton.ErrBusy) {
			return &exit{status: exitBusy, reason: err}
		}
		return storeExit(err)
	})
	return cmd
}
