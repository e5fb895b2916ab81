//go:build unix

// Baton runs commands under a distributed lock. See docs/command.md.
package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/batonlock/baton/internal/job"
)

func main() {
	job.Init()
	exitWith(newRootCommand().Execute())
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:                "baton",
		Short:              "A distributed lock for shell scripts",
		SilenceErrors:      true,
		SilenceUsage:       true,
		DisableSuggestions: true, // they take several lines
	}
	root.SetFlagErrorFunc(flagError)
	var store storeFlag
	store.register(root.PersistentFlags())
	root.AddCommand(newRunCommand(&store))
	return root
}

// flagError keeps pflag from echoing a mistyped -store=URL, password and all.
func flagError(_ *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() != "" {
		return fmt.Errorf("unknown flag: -%s (a long flag takes two dashes)", unknown.GetSpecifiedName())
	}
	return err
}
