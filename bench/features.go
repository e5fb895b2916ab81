package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"time"

	"github.com/bsm/redislock"
	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/store/redisstore"
)

// The library's features on Redis, each beside the best peer that has it.
var (
	readWriteLocks = []contender{redisMutexes[0], {"rrwlock", "Redisson RReadWriteLock", peer, inJava("RReadWriteLock")}}
	semaphores     = []contender{redisMutexes[0], {"rsemaphore", "Redisson RPermitExpirableSemaphore", peer, inJava("RPermitExpirableSemaphore")}}
	groupLocks     = []contender{batonDoing("LockAll", lockAll), redislockDoing("ObtainMulti", obtainMulti)}
	extenders      = []contender{batonDoing("Extend", extend), redislockDoing("Refresh", refresh)}
)

func unlockNothing(context.Context) error { return nil }

// library returns a baton client, and what closes it.
func library(e *endpoint) (*baton.Client, func() error, error) {
	rdb := e.goRedis()
	store, err := redisstore.New(rdb)
	if err != nil {
		return nil, nil, errors.Join(err, rdb.Close())
	}
	locks := baton.New(store)
	return locks, func() error { return errors.Join(locks.Close(), rdb.Close()) }, nil
}

// pipelined returns go-redis at its fastest for many callers, and what closes it.
func pipelined(e *endpoint) (*redis.AutoPipeliner, func() error, error) {
	rdb := e.goRedis()
	pipeliner, err := rdb.(interface {
		AutoPipeline() (*redis.AutoPipeliner, error)
	}).AutoPipeline()
	if err != nil {
		return nil, nil, errors.Join(err, rdb.Close())
	}
	return pipeliner, rdb.Close, nil
}

func batonDoing(title string, lock func(context.Context, *baton.Client, string) (unlockFunc, error)) contender {
	return contender{"baton", "baton " + title, subject, inGo(func(e *endpoint) (client, error) {
		locks, closeLocks, err := library(e)
		return client{func(ctx context.Context, name string) (unlockFunc, error) { return lock(ctx, locks, name) }, closeLocks}, err
	})}
}

func redislockDoing(title string, lock func(context.Context, *redislock.Client, string) (*redislock.Lock, error)) contender {
	return contender{"redislock-pipelined", "bsm/redislock " + title + ", auto-pipelining", peer, inGo(func(e *endpoint) (client, error) {
		rdb, closePool, err := pipelined(e)
		locks := redislock.New(rdb)
		return client{func(ctx context.Context, name string) (unlockFunc, error) {
			held, err := lock(ctx, locks, name)
			return held.Release, err
		}, closePool}, err
	})}
}

func group(name string) []string { return []string{name + "a", name + "b", name + "c", name + "d"} }

func lockAll(ctx context.Context, locks *baton.Client, name string) (unlockFunc, error) {
	g, err := locks.LockAll(ctx, group(name))
	return g.Unlock, err
}

func obtainMulti(ctx context.Context, locks *redislock.Client, name string) (*redislock.Lock, error) {
	return locks.ObtainMulti(ctx, group(name), peerTTL, nil)
}

func extend(ctx context.Context, locks *baton.Client, name string) (unlockFunc, error) {
	h, err := locks.Lock(ctx, name, baton.TTL(peerTTL))
	if err == nil {
		err = h.Extend(ctx, 2*peerTTL)
	}
	return h.Unlock, err
}

func refresh(ctx context.Context, locks *redislock.Client, name string) (*redislock.Lock, error) {
	held, err := locks.Obtain(ctx, name, peerTTL, nil)
	if err == nil {
		err = held.Refresh(ctx, 2*peerTTL, nil)
	}
	return held, err
}

// held returns names that the contenders below take once, for longer than a sample,
// and then make a cycle of each request about one.
func held(count int) (names []string) {
	for range count {
		names = append(names, "held:"+rand.Text())
	}
	return names
}

func asking(ask func(context.Context) error, closePool func() error) client {
	return client{func(ctx context.Context, _ string) (unlockFunc, error) { return unlockNothing, ask(ctx) }, closePool}
}

// batonAsking makes a cycle of ask, about one of the names, which it holds.
func batonAsking(e *endpoint, names []string, ask func(context.Context, *baton.Client, string) error) (client, error) {
	locks, closeLocks, err := library(e)
	if err == nil {
		_, err = locks.LockAll(context.Background(), names, baton.TTL(time.Minute))
	}
	return asking(func(ctx context.Context) error { return ask(ctx, locks, oneOf(names)) }, closeLocks), err
}

func oneOf(names []string) string { return names[mathrand.IntN(len(names))] }

// refusers try names that are held, each time one of so many.
func refusers(names int) []contender {
	return []contender{
		{"baton", "baton TryLock", subject, inGo(func(e *endpoint) (client, error) { return connectBatonRefused(e, held(names)) })},
		{"setnx-pipelined", "SET NX, auto-pipelining", peer, inGo(func(e *endpoint) (client, error) { return connectSetNXRefused(e, held(names)) })},
	}
}

func connectBatonRefused(e *endpoint, names []string) (client, error) {
	return batonAsking(e, names, func(ctx context.Context, locks *baton.Client, name string) error {
		if _, err := locks.TryLock(ctx, name); !errors.Is(err, baton.ErrBusy) {
			return cmp.Or(err, errNotRefused)
		}
		return nil
	})
}

var errNotRefused = errors.New("a name that is held was granted")

func connectSetNXRefused(e *endpoint, names []string) (client, error) {
	rdb, closePool, err := pipelined(e)
	for i := 0; err == nil && i < len(names); i++ {
		err = rdb.Set(context.Background(), names[i], 1, time.Minute).Err()
	}
	return asking(func(ctx context.Context) error {
		if taken, err := rdb.SetNX(ctx, oneOf(names), rand.Text(), peerTTL).Result(); taken || err != nil {
			return cmp.Or(err, errNotRefused)
		}
		return nil
	}, closePool), err
}
