package main

import (
	"context"
	"errors"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/store/redisstore"
)

func batonWith(options ...redisstore.Option) func(*endpoint) (client, error) {
	return func(e *endpoint) (client, error) { return connectBaton(e, options...) }
}

func connectBaton(e *endpoint, options ...redisstore.Option) (client, error) {
	rdb := e.goRedis()
	store, err := redisstore.New(rdb, options...)
	if err != nil {
		return client{}, errors.Join(err, rdb.Close())
	}
	locks := baton.New(store)
	lock := func(ctx context.Context, name string) (unlockFunc, error) {
		hold, err := locks.Lock(ctx, name)
		if err != nil {
			return nil, err
		}
		return hold.Unlock, nil
	}
	return client{lock, func() error { return errors.Join(locks.Close(), rdb.Close()) }}, nil
}
