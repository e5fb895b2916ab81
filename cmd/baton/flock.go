//go:build unix

package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// flockNames maps the long flags of flock(1) to baton's.
var flockNames = map[string]string{
	"nb": "nonblock", "nonblocking": "nonblock", "timeout": "wait", "wait": "wait", "shared": "shared", "exclusive": "exclusive",
	"conflict-exit-code": "conflict-exit-code", "command": "command", "verbose": "verbose",
	"unlock": "unlock", "version": "version", "close": "close", "no-fork": "no-fork", "fcntl": "fcntl",
}

// usualFlagName accepts any start of one of flock's flags that no other has, as flock does.
func usualFlagName(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	var matches []string
	for long, usual := range flockNames {
		if strings.HasPrefix(long, name) {
			matches = append(matches, usual)
		}
	}
	if len(matches) == 1 {
		name = matches[0]
	}
	return pflag.NormalizedName(name)
}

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
