//go:build unix

package main

import (
	"context"
	"errors"
	"os"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/pflag"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/store"
)

// storeFlag is --store. It has no default, so that a crontab that lacks
// BATON_STORE cannot lock on its own host alone.
type storeFlag struct {
	url   string
	flags *pflag.FlagSet
}

func (s *storeFlag) register(flags *pflag.FlagSet) {
	s.flags = flags
	flags.StringVar(&s.url, "store", "", "where locks are kept: local, or a `URL` such as redis://host:6379 (default $BATON_STORE)")
}

func (s *storeFlag) open(ctx context.Context) (*baton.Client, error) {
	url := s.url
	if !s.flags.Changed("store") {
		url = os.Getenv("BATON_STORE")
	}
	if url == "" {
		return nil, errors.New("no store: use --store local for this host alone, or --store redis://host:6379 for many, or set BATON_STORE")
	}
	logging.Disable() // standard error belongs to the command
	opened, err := store.Open(ctx, url)
	if err != nil {
		return nil, storeExit(err)
	}
	return baton.New(opened), nil
}
