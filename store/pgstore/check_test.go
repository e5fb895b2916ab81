package pgstore

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
)

func TestCheck(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	s, pool := open(t, server.URL()), poolAt(t, server.URL()+"&pool_max_conns=10")
	holder, rival := clientOf(t, s), clientOf(t, s)
	const ttl = 4 * time.Second // other servers that start beside this one can stall a commit for over a second
	for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable} {
		begin := func(t *testing.T) pgx.Tx {
			tx, err := pool.BeginTx(t.Context(), pgx.TxOptions{IsoLevel: level})
			must(t, err)
			t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
			must(t, errorOf(tx.Exec(t.Context(), "SELECT 1"))) // which takes its snapshot
			return tx
		}
		t.Run(string(level)+"/the next holder waits for the commit", func(t *testing.T) {
			h := lock(t, holder, t.Name(), baton.TTL(ttl))
			tx := begin(t)
			must(t, h.Extend(t.Context(), ttl))
			must(t, s.Check(t.Context(), tx, h))
			must(t, h.Extend(t.Context(), ttl))
			wantError(t, errorOf(rival.Lock(t.Context(), t.Name(), baton.Wait(ttl+500*time.Millisecond))), baton.ErrBusy)
			wantError(t, errorOf(rival.TryLock(t.Context(), t.Name())), baton.ErrBusy)
			must(t, errorOf(rival.TryLock(t.Context(), t.Name()+" other")))
			must(t, tx.Commit(t.Context()))
			lock(t, rival, t.Name())
		})
		t.Run(string(level)+"/an unlock frees nothing before the commit", func(t *testing.T) {
			h := lock(t, holder, t.Name(), baton.Shared())
			tx := begin(t)
			must(t, s.Check(t.Context(), tx, h))
			must(t, h.Unlock(t.Context()))
			wantError(t, errorOf(rival.Lock(t.Context(), t.Name(), baton.Wait(ttl))), baton.ErrBusy)
			must(t, tx.Commit(t.Context()))
			lock(t, rival, t.Name())
		})
		t.Run(string(level)+"/a hold that has a successor fails", func(t *testing.T) {
			// The holder must not hear of it, as if it were paused.
			link := testenv.StartProxy(t, server.Addr)
			h := lock(t, client(t, testenv.PostgresURL(link.Addr)), t.Name())
			tx, earlier := begin(t), begin(t)
			must(t, s.Check(t.Context(), earlier, h))
			must(t, h.Extend(t.Context(), time.Minute))
			must(t, earlier.Commit(t.Context()))
			link.Refuse()
			must(t, errorOf(rival.ForceUnlock(t.Context(), t.Name(), baton.Now())))
			lock(t, rival, t.Name())
			must(t, h.Context().Err())
			wantError(t, s.Check(t.Context(), tx, h), baton.ErrLost)
		})
	}

	t.Run("database/sql", func(t *testing.T) {
		db, err := sql.Open("pgx", server.URL())
		must(t, err)
		defer db.Close()
		h := lock(t, holder, t.Name())
		tx, err := db.BeginTx(t.Context(), nil)
		must(t, err)
		must(t, s.CheckSQL(t.Context(), tx, h))
		wantError(t, errorOf(rival.ForceUnlock(t.Context(), t.Name(), baton.Now())), baton.ErrUnavailable)
		must(t, tx.Commit())
		must(t, h.Unlock(t.Context()))
		tx, err = db.BeginTx(t.Context(), nil)
		must(t, err)
		wantError(t, s.CheckSQL(t.Context(), tx, h), baton.ErrLost)
		must(t, tx.Rollback())
	})
}
