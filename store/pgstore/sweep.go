package pgstore

import (
	"context"
	mathrand "math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/batonlock/baton/driver"
)

const (
	sweepEvery = 3 * time.Second
	// sweepAfter keeps the counters that a sweep records behind the clock, which fences follow.
	sweepAfter = time.Second
	sweepLimit = 10_000
)

// runSweeps runs from the first answer until Close. It rests while the session is idle and
// what it wrote has gone.
func (b *backend) runSweeps() {
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-b.open.Done():
			return
		}
		b.mu.Lock()
		now, busy := b.estimate(time.Now()), len(b.rows) > 0 || time.Since(b.readAt) < 2*driver.WatchLife
		for name, r := range b.rows {
			if r.expiry.Before(now) {
				b.uncacheRow(name)
			}
		}
		b.mu.Unlock()
		if busy && (!b.nearlyFull.Load() || mathrand.IntN(10) == 0) {
			b.sweep(b.open)
		}
	}
}

// sweep deletes the rows of free locks, and values that have expired. If it fails, the next one makes up for that.
func (b *backend) sweep(ctx context.Context) {
	b.sweeps.Add(1)
	query := b.store.names.Replace(`WITH gone AS (
		DELETE FROM {locks} WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM {locks} WHERE expires < (SELECT extract(epoch FROM now()) * 1000000 - $1::bigint)::bigint LIMIT $2 FOR UPDATE SKIP LOCKED))
		RETURNING counter
	), expired AS (
		DELETE FROM {values} WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM {values} WHERE expires < (SELECT extract(epoch FROM now()) * 1000000)::bigint LIMIT $2 FOR UPDATE SKIP LOCKED))
		RETURNING 1
	), raised AS (
		UPDATE {state} SET swept = greatest(swept, (SELECT max(counter) FROM gone)) WHERE EXISTS (SELECT FROM gone)
	) SELECT greatest((SELECT count(*) FROM gone), (SELECT count(*) FROM expired))`)
	for deleted := sweepLimit; deleted == sweepLimit; {
		deleted = 0
		_ = b.withConn(ctx, func(conn *pgx.Conn) error {
			return b.send(ctx, conn, true, true, func(batch *pgx.Batch) {
				batch.Queue(query, sweepAfter.Microseconds(), sweepLimit).QueryRow(func(r pgx.Row) error { return r.Scan(&deleted) })
			})
		})
	}
}
