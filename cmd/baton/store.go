//go:build unix

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/storeurl"
	"github.com/batonlock/baton/store"
)

// storeFlag is --store. It has no default, so that a crontab that lacks
// BATON_STORE cannot lock on its own host alone.
type storeFlag struct {
	url          string
	passwordFile string
	flags        *pflag.FlagSet
}

func (s *storeFlag) register(flags *pflag.FlagSet) {
	s.flags = flags
	flags.StringVar(&s.url, "store", "", "where locks are kept: local, or a `URL` such as redis://host:6379 (default $BATON_STORE)")
	flags.StringVar(&s.passwordFile, "password-file", "", "read the store's password from this `file` (default $BATON_PASSWORD_FILE, else $BATON_PASSWORD)")
}

func (s *storeFlag) password() (string, error) {
	file := cmp.Or(s.passwordFile, os.Getenv("BATON_PASSWORD_FILE"))
	if file == "" {
		return os.Getenv("BATON_PASSWORD"), nil
	}
	text, err := os.ReadFile(file)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	if err != nil {
		return "", fmt.Errorf("password file: %w", err)
	}
	return strings.TrimRight(string(text), "\r\n"), nil
}

func (s *storeFlag) open(ctx context.Context) (driver.Store, error) {
	url := s.url
	if !s.flags.Changed("store") {
		url = os.Getenv("BATON_STORE")
	}
	switch {
	case url == "":
		return nil, errors.New("no store: use --store local for this host alone, or --store redis://host:6379 for many, or set BATON_STORE")
	case strings.HasPrefix(strings.ToLower(url), "mem:"):
		return nil, errors.New("mem:// would lock out no other process: use --store local")
	}
	password, err := s.password()
	if err != nil {
		return nil, err
	}
	logging.Disable() // standard error belongs to the command
	opened, err := store.Open(ctx, storeurl.WithPassword(url, password))
	return opened, storeExit(err)
}

// with makes a command's RunE, which gives run a client of the store.
func (s *storeFlag) with(run func(context.Context, *baton.Client, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		opened, err := s.open(cmd.Context())
		if err != nil {
			return err
		}
		locks := baton.New(opened)
		defer locks.Close()
		return run(cmd.Context(), locks, args)
	}
}
