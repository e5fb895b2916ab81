//go:build unix

package main

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/pflag"
)

// flockFlags are those of flock(1) that are about its file descriptor. baton has none.
type flockFlags struct{ unlock, version bool }

func (f *flockFlags) register(flags *pflag.FlagSet) {
	flags.BoolVarP(&f.unlock, "unlock", "u", false, "")
	flags.BoolVarP(&f.version, "version", "V", false, "")
	flags.BoolP("close", "o", false, "")
	flags.BoolP("no-fork", "F", false, "")
	flags.Bool("fcntl", false, "")
	for _, name := range []string{"unlock", "version", "close", "no-fork", "fcntl"} {
		flags.Lookup(name).Hidden = true
	}
}

// check says what to write in place of a use of flock that runs no command.
func (f *flockFlags) check(name string, hasCommand bool) error {
	if f.unlock {
		return errors.New(`-u: run releases its lock when the command ends; after acquire, write: baton release NAME "$token"`)
	}
	if _, err := strconv.ParseUint(name, 10, 16); err == nil && !hasCommand {
		return fmt.Errorf("a file descriptor such as %s cannot hold the lock; write: token=$(baton acquire --ttl 60s NAME)", name)
	}
	return nil
}
