//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/job"
)

var errNoTTL = errors.New("--ttl is required: say how long the lock lasts, such as --ttl 60s")

func newAcquireCommand(store *storeFlag) *cobra.Command {
	var lock acquireFlags
	var ttl duration
	cmd := &cobra.Command{
		Use:   "acquire --ttl DURATION [flags] NAME",
		Short: "Take a lock for a fixed time, and print its token",
		Long: `Take a lock for a fixed time, and print its token.

Nothing renews the lock, and nothing stops your script when it expires. Prefer
"baton run" where the work is one command.`,
		Example: `  token=$(baton acquire --ttl 60s -w 10s deploy) || exit
  ./build && ./deploy
  baton release deploy "$token"`,
		Args: wantArgs("NAME"),
		RunE: store.with(func(ctx context.Context, locks *baton.Client, args []string) error {
			if !ttl.given {
				return errNoTTL
			}
			options, err := lock.options()
			if err != nil {
				return err
			}
			if err := needStdout(); err != nil {
				return err
			}
			signals := make(chan os.Signal, 1)
			job.Notify(signals)
			hold, err := lock.acquire(ctx, locks, args[0], func(ctx context.Context) (*baton.Hold, error) {
				return locks.Lock(ctx, args[0], append(options, baton.TTL(ttl.Duration))...)
			}, signals)
			if err != nil {
				return err
			}
			signal.Ignore(syscall.SIGPIPE)
			if _, err := fmt.Println(hold.Token()); err != nil {
				return outputExit(alsoKept(err, lock.giveBack(ctx, locks, args[0], hold))) // nobody else could release it
			}
			return nil
		}),
	}
	cmd.Flags().Var(&ttl, "ttl", "how long the lock lasts")
	lock.register(cmd.Flags())
	return cmd
}

func newExtendCommand(store *storeFlag) *cobra.Command {
	var ttl duration
	cmd := &cobra.Command{
		Use:     "extend --ttl DURATION NAME TOKEN",
		Short:   "Make a lock last at least this long from now",
		Example: `  baton extend --ttl 60s deploy "$token" || exit`,
		Args:    wantArgs("NAME", "TOKEN"),
		RunE: store.with(func(ctx context.Context, locks *baton.Client, args []string) error {
			if !ttl.given {
				return errNoTTL
			}
			hold, err := locks.Resume(ctx, args[0], args[1])
			if err == nil {
				err = hold.Extend(ctx, ttl.Duration)
			}
			return storeExit(err)
		}),
	}
	cmd.Flags().Var(&ttl, "ttl", "how long from now the lock lasts")
	return cmd
}
