package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"hash/fnv"
	"log/slog"
	"math"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3/lock"

	"github.com/batonlock/baton/internal/resend"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store/pgstore"
)

// postgresMutexes are the exclusive locks on PostgreSQL. The peers have no fence.
var postgresMutexes = []contender{
	{"baton", "baton, default settings", subject, inGo(withPool(connectBatonToPostgres))},
	{"lease-row", "a lease row by upsert and delete, 2 ms retry", peer, inGo(withPool(connectLeaseRow))},
	{"goose", "goose's table locker, 2 ms retry", peer, inGo(withPool(connectGoose))},
	{"advisory", "advisory locks, which are not durable and pin a connection each", reckless, inGo(withPool(connectAdvisory))},
}

func onePostgres(env testenv.T) deployment {
	server := testenv.StartPostgres(env, "max_connections=300") // for the peers' pools
	server.Query("CREATE TABLE leases (name text PRIMARY KEY, token text NOT NULL, expires timestamptz NOT NULL)")
	return deployment{
		title:   "One PostgreSQL " + server.Query("SHOW server_version") + " that syncs its log to disk, on loopback",
		addrs:   []string{server.Addr},
		usedCPU: func() (time.Duration, error) { return 0, nil }, // it is spread over many processes
	}
}

// withPool gives a contender up to 32 connections, so that its commits can share flushes.
func withPool(connect func(*pgxpool.Pool) (client, error)) func(*endpoint) (client, error) {
	return func(e *endpoint) (client, error) {
		pool, err := pgxpool.New(context.Background(), testenv.PostgresURL(e.addrs...)+"&pool_max_conns=32")
		if err != nil {
			return client{}, err
		}
		c, err := connect(pool)
		closeClient := c.close
		c.close = func() error {
			defer pool.Close()
			return closeClient()
		}
		return c, err
	}
}

func connectBatonToPostgres(pool *pgxpool.Pool) (client, error) {
	store, err := pgstore.New(pool)
	if err != nil {
		return client{}, err
	}
	return batonClient(store, closeNothing), nil
}

func connectLeaseRow(pool *pgxpool.Pool) (client, error) {
	return client{func(ctx context.Context, name string) (unlockFunc, error) {
		token := rand.Text()
		for {
			tag, err := pool.Exec(ctx, `INSERT INTO leases VALUES ($1, $2, now() + $3)
				ON CONFLICT (name) DO UPDATE SET token = $2, expires = excluded.expires WHERE leases.expires < now()`, name, token, peerTTL)
			if err != nil || tag.RowsAffected() == 1 {
				return func(ctx context.Context) error {
					_, err := pool.Exec(ctx, "DELETE FROM leases WHERE name = $1 AND token = $2", name, token)
					return err
				}, err
			}
			if !resend.Sleep(ctx, peerRetry) {
				return nil, ctx.Err()
			}
		}
	}, closeNothing}, nil
}

func keyOf(name string) int64 {
	hash := fnv.New64a()
	fmt.Fprint(hash, name)
	return int64(hash.Sum64()>>2) + 1
}

func connectGoose(pool *pgxpool.Pool) (client, error) {
	db := stdlib.OpenDBFromPool(pool)
	return client{func(ctx context.Context, name string) (unlockFunc, error) {
		locker, err := lock.NewPostgresTableLocker(lock.WithTableLockID(keyOf(name)), lock.WithTableLeaseDuration(peerTTL),
			lock.WithTableLockTimeout(peerRetry, math.MaxInt32), lock.WithTableLogger(slog.New(slog.DiscardHandler)))
		if err != nil {
			return nil, err
		}
		return func(ctx context.Context) error { return locker.Unlock(ctx, db) }, locker.Lock(ctx, db)
	}, db.Close}, nil
}

func connectAdvisory(pool *pgxpool.Pool) (client, error) {
	return client{func(ctx context.Context, name string) (unlockFunc, error) {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		if _, err := conn.Exec(ctx, "SELECT pg_advisory_lock($1)", keyOf(name)); err != nil {
			conn.Release()
			return nil, err
		}
		return func(ctx context.Context) error {
			defer conn.Release()
			_, err := conn.Exec(ctx, "SELECT pg_advisory_unlock($1)", keyOf(name))
			return err
		}, nil
	}, closeNothing}, nil
}
