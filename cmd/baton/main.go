//go:build unix

// Baton runs commands under a distributed lock. See docs/command.md.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func main() {
	exitWith(newRootCommand().Execute())
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:                "baton",
		Short:              "A distributed lock for shell scripts",
		Example:            "  baton run --store local demo -- echo hello",
		Version:            buildVersion(),
		SilenceErrors:      true,
		SilenceUsage:       true,
		DisableSuggestions: true, // they take several lines
	}
	root.SetFlagErrorFunc(flagError)
	var store storeFlag
	store.register(root.PersistentFlags())
	root.AddCommand(newRunCommand(&store), newAcquireCommand(&store), newExtendCommand(&store), newReleaseCommand(&store),
		newStatusCommand(&store), newListCommand(&store), newTopCommand(&store),
		newArriveCommand(&store), newAwaitCommand(&store), newDoctorCommand(&store))
	for _, cmd := range root.Commands() {
		cmd.DisableFlagsInUseLine, cmd.Flags().SortFlags = true, false
	}
	return root
}

// version is set by make dist.
var version string

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

// wantArgs does not echo the arguments, since one may be a token.
func wantArgs(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != len(names) {
			return fmt.Errorf("%s wants %s, and got %d argument(s)", cmd.Name(), cmp.Or(strings.Join(names, " "), "no arguments"), len(args))
		}
		return nil
	}
}

// flagError keeps pflag from echoing a mistyped -store=URL, password and all.
func flagError(_ *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() != "" {
		return fmt.Errorf("unknown flag: -%s (a long flag takes two dashes)", unknown.GetSpecifiedName())
	}
	return err
}
