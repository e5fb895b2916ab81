package main

import (
	"context"
	"errors"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/store/quorumstore"
	"github.com/batonlock/baton/store/redisstore"
	"github.com/redis/go-redis/v9"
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
	return batonClient(store, rdb), nil
}

func connectBatonToQuorum(e *endpoint) (client, error) {
	pools := e.goRedisEach()
	store, err := quorumstore.New(pools)
	if err != nil {
		return client{}, errors.Join(err, closeAll(pools))
	}
	return batonClient(store, pools...), nil
}

// batonClient closes pools with the client.
func batonClient(store driver.Store, pools ...*redis.Client) client {
	locks := baton.New(store)
	lock := func(ctx context.Context, name string) (unlockFunc, error) {
		hold, err := locks.Lock(ctx, name)
		if err != nil {
			return nil, err
		}
		return hold.Unlock, nil
	}
	return client{lock, func() error { return errors.Join(locks.Close(), closeAll(pools)) }}
}
