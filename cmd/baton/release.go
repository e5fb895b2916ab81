//go:build unix

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/batonlock/baton"
)

func newReleaseCommand(store *storeFlag) *cobra.Command {
	var force, now bool
	var fence int64
	cmd := &cobra.Command{
		Use:   "release NAME TOKEN | --force [--fence N] [--now] NAME",
		Short: "Release a lock by its token, or revoke its holders",
		Long: `Release a lock by its token, or revoke its holders.

--force tells the holders to stop, says who they are, and waits until they have
let go or their leases have ended.`,
		Example: `  baton release deploy "$token"
  baton release --force --fence 1798770000123456 nightly`,
	}
	flags := cmd.Flags()
	flags.BoolVar(&force, "force", false, "revoke the holders, without a token")
	flags.Var(decimal[int64]{&fence}, "fence", "revoke only the holder with fence `N`")
	flags.BoolVar(&now, "now", false, "free the lock at once, though its holder may still be running")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case force:
			return wantArgs("NAME")(cmd, args)
		case now || flags.Changed("fence"):
			return errors.New("--fence and --now need --force")
		}
		return wantArgs("NAME", "TOKEN")(cmd, args)
	}
	cmd.RunE = store.with(func(ctx context.Context, locks *baton.Client, args []string) error {
		if !force {
			return storeExit(locks.Unlock(ctx, args[0], args[1]))
		}
		var options []baton.ForceOption
		if flags.Changed("fence") {
			options = append(options, baton.IfFence(fence))
		}
		if now {
			options = append(options, baton.Now())
		}
		return revoke(ctx, locks, args[0], options)
	})
	return cmd
}

func revoke(ctx context.Context, locks *baton.Client, name string, options []baton.ForceOption) error {
	revoked, err := locks.ForceUnlock(ctx, name, options...)
	signal.Ignore(syscall.SIGPIPE) // the wait below matters more than these lines
	var unwritten error
	for _, holder := range revoked {
		_, unwritten = fmt.Printf("revoked fence %d: %v\n", holder.Fence, holder)
	}
	if errors.Is(err, baton.ErrBusy) {
		err = fmt.Errorf("%w; baton cannot tell that holder to stop: end its process, and then wait for its lock to expire or delete its key or node", err)
	}
	if errors.Is(err, baton.ErrNotHeld) || errors.Is(err, baton.ErrBusy) {
		return &exit{status: exitBusy, reason: err}
	}
	// The lock may pass straight on, so this waits for those holders alone.
	wasRevoked := func(c baton.Claim) bool {
		return slices.ContainsFunc(revoked, func(r baton.Claim) bool { return r.Fence == c.Fence })
	}
	if err == nil {
		for info, failure := range locks.Watch(ctx, name) {
			if err = failure; !slices.ContainsFunc(info.Holders, wasRevoked) {
				break
			}
		}
	}
	return cmp.Or(storeExit(err), outputExit(unwritten))
}
