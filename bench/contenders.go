package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	_ "embed"
	"errors"
	"math"
	"net"
	"slices"
	"time"

	"github.com/batonlock/baton/store/redisstore"
	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

const (
	peerTTL    = 15 * time.Second // baton's default lease
	peerRetry  = 2 * time.Millisecond
	setNXRetry = 100 * time.Millisecond
)

// role is a contender's part in a row's targets.
type role int

const (
	peer     role = iota // the subject is compared with the best of these
	subject              // baton on default settings
	variant              // baton on other settings: shown, and compared with nobody
	reckless             // a peer that waits for no replica or disk: it counts only as the fastest of all
	local                // a lock inside one process, which no distributed one can beat
)

// contender is a lock library with its settings.
type contender struct {
	name   string // for -contenders
	title  string
	role   role
	launch launcher
}

// redisMutexes are the exclusive locks on one Redis primary.
var redisMutexes = []contender{
	{"baton", "baton, default settings", subject, inGo(batonWith())},
	{"baton-redisson", "baton, Redisson's layout", variant, inGo(batonWith(redisstore.Redisson()))},
	{"setnx", "SET NX loop, 100 ms sleep", peer, inGo(connectSetNX)},
	{"redsync", "redsync, 2 ms retry", peer, inGo(connectRedsync)},
	{"redislock", "bsm/redislock, 2 ms retry", peer, inGo(connectRedislock)},
	{"redislock-pipelined", "bsm/redislock, 2 ms retry, auto-pipelining", peer, inGo(connectRedislockPipelined)},
	{"rueidislock", "rueidislock, one key, NoLoopTracking", peer, inGo(connectRueidislock)},
	{"rlock", "Redisson RLock, fixed lease", peer, inJava("RLock")},
	{"rfairlock", "Redisson RFairLock, fixed lease", peer, inJava("RFairLock")},
}

// only returns the named contenders.
func only(all []contender, names ...string) []contender {
	return slices.DeleteFunc(slices.Clone(all), func(c contender) bool { return !slices.Contains(names, c.name) })
}

// goMutexes leaves out the peers that are never ahead in the first three rows.
var goMutexes = only(redisMutexes, "baton", "setnx", "redislock", "redislock-pipelined", "rueidislock")

// hot adds the lock that shows what a contended row's own work allows.
func hot(contenders []contender) []contender {
	return append(slices.Clone(contenders), contender{"sync.Mutex", "one sync.Mutex, in one process", local, inGo(connectMutex)})
}

// replicatedMutexes are the exclusive locks on a primary with a replica.
var replicatedMutexes = []contender{
	redisMutexes[0],
	{"setnx-wait", "SET NX and WAIT, 2 ms retry", peer, inGo(connectSetNXWait)},
	{"setnx", "SET NX loop, 100 ms sleep", reckless, inGo(connectSetNX)},
	{"redislock-pipelined", "bsm/redislock, 2 ms retry, auto-pipelining", reckless, inGo(connectRedislockPipelined)},
	{"rueidislock", "rueidislock, one key, NoLoopTracking", reckless, inGo(connectRueidislock)},
}

// quorumMutexes are the exclusive locks on a majority of independent Redis servers.
var quorumMutexes = []contender{
	{"baton", "baton, default settings", subject, inGo(connectBatonToQuorum)},
	{"redsync", "redsync, 2 ms retry", peer, inGo(connectRedsync)},
}

//go:embed release.lua
var releaseSource string

var releaseScript = redis.NewScript(releaseSource)

func connectSetNX(e *endpoint) (client, error) {
	rdb := e.goRedis()
	return setNXLoop(rdb, setNXRetry, func(ctx context.Context, name, token string) (bool, error) {
		return rdb.SetNX(ctx, name, token, peerTTL).Result()
	}), nil
}

func connectSetNXWait(e *endpoint) (client, error) {
	rdb := e.goRedis()
	return setNXLoop(rdb, peerRetry, func(ctx context.Context, name, token string) (bool, error) {
		pipe := rdb.Pipeline()
		taken, acks := pipe.SetNX(ctx, name, token, peerTTL), pipe.Do(ctx, "wait", 1, 1000)
		if _, err := pipe.Exec(ctx); err != nil || acks.Val() == int64(0) {
			return false, cmp.Or(err, errors.New("the replica did not acknowledge"))
		}
		return taken.Val(), nil
	}), nil
}

func setNXLoop(rdb redis.UniversalClient, retry time.Duration, try func(ctx context.Context, name, token string) (bool, error)) client {
	lock := func(ctx context.Context, name string) (unlockFunc, error) {
		token := rand.Text()
		for {
			taken, err := try(ctx, name, token)
			if err != nil {
				return nil, err
			}
			if taken {
				return func(ctx context.Context) error { return releaseScript.Run(ctx, rdb, []string{name}, token).Err() }, nil
			}
			select {
			case <-ctx.Done():
				return nil, ctx.Err()
			case <-time.After(retry):
			}
		}
	}
	return client{lock, rdb.Close}
}

func connectRedsync(e *endpoint) (client, error) {
	pools := e.goRedisEach()
	var servers []redsyncredis.Pool
	for _, rdb := range pools {
		servers = append(servers, goredis.NewPool(rdb))
	}
	locks := redsync.New(servers...)
	options := []redsync.Option{redsync.WithExpiry(peerTTL), redsync.WithTries(math.MaxInt), redsync.WithRetryDelay(peerRetry)}
	lock := func(ctx context.Context, name string) (unlockFunc, error) {
		mutex := locks.NewMutex(name, options...)
		if err := mutex.LockContext(ctx); err != nil {
			return nil, err
		}
		return func(ctx context.Context) error {
			// On several servers a release can succeed and still report one that did not have the lock.
			if released, err := mutex.UnlockContext(ctx); !released {
				return err
			}
			return nil
		}, nil
	}
	return client{lock, func() error { return closeAll(pools) }}, nil
}

func connectRedislock(e *endpoint) (client, error) {
	rdb := e.goRedis()
	return redislockClient(rdb, rdb.Close), nil
}

func connectRedislockPipelined(e *endpoint) (client, error) {
	rdb, closePool, err := pipelined(e)
	return redislockClient(rdb, closePool), err
}

func redislockClient(rdb redislock.RedisClient, closePool func() error) client {
	locks := redislock.New(rdb)
	options := &redislock.Options{RetryStrategy: redislock.LinearBackoff(peerRetry)}
	lock := func(ctx context.Context, name string) (unlockFunc, error) {
		held, err := locks.Obtain(ctx, name, peerTTL, options)
		if err != nil {
			return nil, err
		}
		return held.Release, nil
	}
	return client{lock, closePool}
}

func connectRueidislock(e *endpoint) (client, error) {
	locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
		KeyMajority:    1,
		KeyValidity:    peerTTL,
		NoLoopTracking: true,
		ClientOption: rueidis.ClientOption{
			InitAddress: e.addrs,
			DialCtxFn: func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
				return e.dial(ctx, "tcp", addr)
			},
		},
	})
	if err != nil {
		return client{}, err
	}
	lock := func(ctx context.Context, name string) (unlockFunc, error) {
		_, release, err := locks.WithContext(ctx, name)
		if err != nil {
			return nil, err
		}
		return func(context.Context) error { release(); return nil }, nil
	}
	return client{lock, func() error { locks.Close(); return nil }}, nil
}
