package main

import (
	"context"
	"errors"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/store/quorumstore"
	"github.com/batonlock/baton/store/redisstore"
)

var batonModes = map[mode][]baton.Option{reading: {baton.Shared()}, onePermit: {baton.Permits(1, permitLimit)}}

func batonWith(options ...redisstore.Option) func(*endpoint) (client, error) {
	return func(e *endpoint) (client, error) { return connectBaton(e, options...) }
}

func connectBaton(e *endpoint, options ...redisstore.Option) (client, error) {
	rdb := e.goRedis()
	store, err := redisstore.New(rdb, options...)
	if err != nil {
		return client{}, errors.Join(err, rdb.Close())
	}
	return batonClient(store, rdb.Close), nil
}

func connectBatonToQuorum(e *endpoint) (client, error) {
	pools := e.goRedisEach()
	store, err := quorumstore.New(pools)
	if err != nil {
		return client{}, errors.Join(err, closeAll(pools))
	}
	return batonClient(store, func() error { return closeAll(pools) }), nil
}

func closeNothing() error { return nil }

func batonClient(store driver.Store, closePools func() error) client {
	locks := baton.New(store)
	lock := func(ctx context.Context, name string) (unlockFunc, error) {
		name, mode := splitStep(name)
		hold, err := locks.Lock(ctx, name, batonModes[mode]...)
		if err != nil {
			return nil, err
		}
		return hold.Unlock, nil
	}
	return client{lock, func() error { return errors.Join(locks.Close(), closePools()) }}
}
