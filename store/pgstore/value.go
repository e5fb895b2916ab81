package pgstore

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/batonlock/baton/driver"
)

// Value implements queue.ValueBackend. Asking for the log's position fails on a standby, which may lag.
func (l batchedBackend) Value(ctx context.Context, k driver.Key) (driver.Value, error) {
	query := l.store.names.Replace(`SELECT (SELECT value FROM {values} WHERE name = $1 AND kind = $2
		AND expires > extract(epoch FROM clock_timestamp()) * 1000000), pg_current_wal_lsn()::text`)
	var encoded []byte
	err := l.use(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		err := conn.QueryRow(ctx, query, []byte(k.Name), k.Kind).Scan(&encoded, nil)
		if isNotInstalled(err) {
			return nil
		}
		return err
	})
	if err != nil {
		return driver.Value{}, err
	}
	return driver.DecodeValue(encoded)
}

// queueWrites adds the statements that write c's values, if this transaction has saved its row.
// The version's two numbers are text of a fixed width, so they compare as bytes.
func (b *backend) queueWrites(batch *pgx.Batch, c *change) {
	for _, w := range c.writes {
		batch.Queue(b.store.names.Replace(`INSERT INTO {values} AS v
			SELECT name, $2::text, extract(epoch FROM clock_timestamp()) * 1000000 + $3::bigint, $4::bytea FROM {locks}
			WHERE name = $1::bytea AND counter = $5::bigint AND xmin = pg_current_xact_id_if_assigned()::xid
			ON CONFLICT (name, kind) DO UPDATE SET expires = excluded.expires, value = excluded.value
			WHERE substr(v.value, 1, 16) <> substr(excluded.value, 1, 16) OR substr(v.value, 17, 16) < substr(excluded.value, 17, 16)`),
			[]byte(c.name), w.Kind, w.Life.Microseconds(), w.Value.Encode(), c.after.counter)
	}
}

// Watch leaves a session to poll that no notification reaches.
func (s session) Watch(ctx context.Context, k driver.Key) (driver.Watch, error) {
	if s.listen(); !s.notified.Load() {
		return driver.Watch{}, nil
	}
	return s.Session.Watch(ctx, k)
}
