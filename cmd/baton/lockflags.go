//go:build unix

package main

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/batonlock/baton"
)

// acquireFlags say how to take a lock, and how long to wait for it.
type acquireFlags struct {
	flags *pflag.FlagSet

	nonblock    bool
	wait        duration
	busyStatus  int
	shared      bool
	limit       int
	holdAtLeast duration
	label       string
	verbose     bool
}

func (a *acquireFlags) register(flags *pflag.FlagSet) {
	a.flags = flags
	flags.SetNormalizeFunc(usualFlagName)
	exclusive := func(text string) error {
		on, err := strconv.ParseBool(text)
		a.shared = a.shared && !on
		return err
	}
	flags.BoolVarP(&a.nonblock, "nonblock", "n", false, "do not wait")
	flags.VarP(&a.wait, "wait", "w", "wait at most this long, such as 3s or 0.5 (default for ever)")
	a.busyStatus = exitBusy
	flags.VarP(decimal[int]{&a.busyStatus}, "conflict-exit-code", "E", "exit `status` when the lock is busy")
	flags.BoolVarP(&a.shared, "shared", "s", false, "take a shared lock")
	flags.BoolFuncP("exclusive", "x", "take an exclusive lock (default)", exclusive)
	flags.BoolFuncP("exclusive-e", "e", "", exclusive)
	flags.Lookup("exclusive-e").Hidden = true
	flags.Var(decimal[int]{&a.limit}, "limit", "let up to `N` commands hold the lock at once")
	flags.Var(&a.holdAtLeast, "hold-at-least", "keep the lock taken this long, even after baton exits")
	flags.StringVar(&a.label, "label", "", "`text` shown to those who find the lock busy")
	flags.BoolVar(&a.verbose, "verbose", false, "say on standard error what happened")
}

// sayIfVerbose is say, for --verbose.
func (a *acquireFlags) sayIfVerbose(format string, args ...any) {
	if a.verbose {
		say(fmt.Sprintf(format, args...))
	}
}

func (a *acquireFlags) options() ([]baton.Option, error) {
	if a.busyStatus < 0 || a.busyStatus > 255 {
		return nil, fmt.Errorf("-E %d: an exit status is 0 to 255", a.busyStatus)
	}
	options := []baton.Option{baton.Label(a.label)}
	switch {
	case a.nonblock:
		options = append(options, baton.Wait(0))
	case a.wait.given:
		options = append(options, baton.Wait(a.wait.Duration))
	}
	switch limited := a.flags.Changed("limit"); {
	case limited && (a.shared || a.flags.Changed("exclusive") || a.flags.Changed("exclusive-e")):
		return nil, errors.New("--limit cannot be combined with -s or -x")
	case limited && a.limit < 1:
		return nil, fmt.Errorf("--limit %d: want 1 or more", a.limit)
	case limited:
		options = append(options, baton.Permits(1, a.limit))
	case a.shared:
		options = append(options, baton.Shared())
	}
	if a.holdAtLeast.Duration > 0 {
		options = append(options, baton.HoldAtLeast(a.holdAtLeast.Duration))
	}
	return options, nil
}
