package pgstore

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/checkup"
)

var _ interface {
	driver.Examiner
	driver.Passer
	driver.Batcher
} = session{}

// Examine implements driver.Examiner.
func (s session) Examine(ctx context.Context) []driver.Finding {
	var version, synchronous, idleTimeout string
	var durable, autovacuum bool
	var standbys int
	var oldest float64
	var clock, sent time.Time
	err := s.use(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		sent = time.Now()
		return conn.QueryRow(ctx, s.store.names.Replace(`SELECT current_setting('server_version'), current_setting('synchronous_standby_names'),
			current_setting('idle_in_transaction_session_timeout'), current_setting('autovacuum')::bool,
			current_setting('fsync')::bool AND (SELECT relpersistence = 'p' FROM pg_class WHERE oid = {locks_literal}::regclass),
			(SELECT count(*) FROM pg_stat_replication),
			(SELECT coalesce(extract(epoch FROM now() - min(xact_start)), 0)::float8 FROM pg_stat_activity WHERE datname = current_database()),
			clock_timestamp()`)).Scan(&version, &synchronous, &idleTimeout, &autovacuum, &durable, &standbys, &oldest, &clock)
	})
	if err != nil {
		return []driver.Finding{checkup.Warning("settings", err.Error(), "let the role read pg_stat_activity and pg_stat_replication")}
	}
	findings := []driver.Finding{checkup.Fine("server", "PostgreSQL "+version), checkup.Clock(clock, sent)}
	judge := func(bad bool, check, fine, trouble, remedy string) {
		if bad {
			findings = append(findings, checkup.Warning(check, trouble, remedy))
		} else {
			findings = append(findings, checkup.Fine(check, fine))
		}
	}
	judge(!durable, "durability", "commits reach the disk", "a crash can lose locks", "turn fsync on, and keep the table logged")
	judge(standbys > 0 && synchronous == "", "standbys", fmt.Sprintf("%d, and none lags unseen", standbys),
		"a failover can lose holds, and a primary that was replaced can go on granting", "set synchronous_standby_names, or stop the old primary before a promotion")
	judge(s.pooled.Load(), "wake-ups", "by LISTEN", fmt.Sprintf("a pooler is in between, so waiters poll every %v", pollEvery), "connect directly, for quicker hand-overs")
	judge(s.nearlyFull.Load(), "connections", "the server has room", "over 70% of max_connections are in use, so baton keeps none and is slow", "raise max_connections, or use a pooler")
	judge(!autovacuum || oldest > 600, "vacuum", "dead rows can be removed",
		fmt.Sprintf("autovacuum is off, or a transaction is %.0f s old, so dead rows pile up", oldest), "turn autovacuum on, and end long transactions")
	judge(idleTimeout == "0", "stuck transactions", "ended after "+idleTimeout,
		"a process that is paused after Check keeps its lock", "if you use Check, set idle_in_transaction_session_timeout")
	return findings
}
