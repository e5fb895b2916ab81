package pgstore

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/resend"
)

const (
	// callTimeout bounds one wait for the server: for a connection, or for one answer. So a dead
	// connection costs only a small part of a lease, and a server that is slow is not taken for dead.
	callTimeout = 4 * time.Second
	// maxInFlight is how many calls carry requests at once. Renewals and upkeep each have one more.
	maxInFlight = 2
	// warned is the key, in a connection's custom data, of a warning that has not been handled.
	warned = "baton.warned"
)

// newPool returns a pool of the session's own. It connects on first use.
func (b *backend) newPool() *pgxpool.Pool {
	given := b.store.config
	config := given.Copy()
	config.MaxConns, config.MinConns, config.MinIdleConns, config.MaxConnIdleTime = maxInFlight+2, 0, 0, time.Minute
	config.PrepareConn, config.AfterRelease = nil, func(*pgx.Conn) bool { return !b.nearlyFull.Load() }
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false } // a request that fails is sent again
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		if given.AfterConnect != nil {
			if err := given.AfterConnect(ctx, conn); err != nil {
				return err
			}
		}
		return b.inspectServer(ctx, conn)
	}
	c := config.ConnConfig
	// A pooler might not follow statements that are prepared under a name, so only send prepares any.
	c.DefaultQueryExecMode, c.Tracer, c.OnNotification, c.ConnectTimeout = pgx.QueryExecModeExec, nil, nil, 4*callTimeout
	c.OnNotice = func(conn *pgconn.PgConn, n *pgconn.Notice) {
		if n.SeverityUnlocalized == "WARNING" {
			conn.CustomData()[warned] = true
		}
	}
	if slices.ContainsFunc(c.Fallbacks, func(f *pgconn.FallbackConfig) bool { return f.Host != c.Host || f.Port != c.Port }) {
		c.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite // of several hosts, only the primary will do
	}
	pool, _ := pgxpool.NewWithConfig(b.open, config) // it fails only for a size below one
	return pool
}

// inspectServer finds whether a pooler is in between, and whether the server is short of connections.
// baton then keeps none, so that waiters cannot lock the application out.
func (b *backend) inspectServer(ctx context.Context, conn *pgx.Conn) error {
	var pid int64
	var nearlyFull bool
	err := conn.QueryRow(ctx, `SELECT pg_backend_pid(), sum(pg_stat_get_db_numbackends(oid)) > current_setting('max_connections')::int * 0.7
		FROM pg_database`).Scan(&pid, &nearlyFull)
	if err == nil {
		pooled := pid != int64(conn.PgConn().PID())
		b.pooled.CompareAndSwap(false, pooled)
		b.nearlyFull.Store(nearlyFull && !pooled)
	}
	return err
}

// use is withConn for an f that makes one round trip, which it bounds.
func (b *backend) use(ctx context.Context, f func(context.Context, *pgx.Conn) error) error {
	return b.withConn(ctx, func(conn *pgx.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return f(ctx, conn)
	})
}

// connect takes a connection from the pool. It tries again while the server is full.
func (b *backend) connect(ctx context.Context) (*pgxpool.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := b.pool.Acquire(ctx)
	var wasFull error
	for ; isFull(err); conn, err = b.pool.Acquire(ctx) {
		if wasFull = err; !resend.Sleep(ctx, rand.N(callTimeout/2)) {
			break
		}
	}
	if err != nil && ctx.Err() != nil && wasFull != nil {
		err = wasFull
	}
	return conn, err
}

// withConn calls f with a connection, and classifies its error. f must bound each of its round trips.
func (b *backend) withConn(ctx context.Context, f func(*pgx.Conn) error) error {
	conn, err := b.connect(ctx)
	if err = b.store.classify(err); errors.Is(err, driver.ErrUnavailable) {
		return driver.NotSent(err)
	} else if err != nil {
		return err
	}
	defer conn.Release()
	if err = f(conn.Conn()); sqlState(err) == noSuchStatement || sqlState(err) == duplicateStatement {
		b.pooled.Store(true) // by one that inspectServer could not see
		b.pool.Reset()
		return driver.Unavailable(err)
	} else if err != nil && (conn.Conn().IsClosed() && !errors.Is(ctx.Err(), context.Canceled) || isStandby(err)) {
		b.pool.Reset() // the others have probably shared its fate
	}
	return b.store.classify(err)
}

// send runs the statements that add queues in one round trip, in a transaction that it may begin and may commit.
func (b *backend) send(ctx context.Context, conn *pgx.Conn, begin, commit bool, add func(*pgx.Batch)) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var batch pgx.Batch
	if begin {
		batch.Queue("BEGIN ISOLATION LEVEL READ COMMITTED") // whatever the role's default is
	}
	if add(&batch); commit {
		batch.Queue("COMMIT")
	}
	for i := 0; i < batch.Len() && !b.pooled.Load() && !b.nearlyFull.Load(); i++ {
		sql := batch.QueuedQueries[i].SQL
		if _, err := conn.Prepare(ctx, sql, sql); err != nil { // once for each connection
			return err
		}
	}
	data := conn.PgConn().CustomData()
	delete(data, warned)
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}
	if data[warned] != nil {
		return errUnconfirmed // a commit whose wait for the standby is cancelled succeeds, with only a warning
	}
	return nil
}
