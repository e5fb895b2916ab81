package pgstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/batonlock/baton"
)

// Check ties tx to a hold of this store. If it returns nil, tx commits before the next holder
// holds, or not at all. Otherwise roll tx back: [baton.ErrLost] means that the hold is over.
// Above READ COMMITTED, tx must have begun after the lock was taken.
func (s *Store) Check(ctx context.Context, tx pgx.Tx, h *baton.Hold) error {
	return s.check(h, func(query string, name []byte, fence int64) (bool, error) {
		tag, err := tx.Exec(ctx, query, name, fence)
		return tag.RowsAffected() > 0, err
	})
}

// CheckSQL is [Store.Check] for database/sql, with any driver.
func (s *Store) CheckSQL(ctx context.Context, tx *sql.Tx, h *baton.Hold) error {
	return s.check(h, func(query string, name []byte, fence int64) (found bool, err error) {
		if err = tx.QueryRowContext(ctx, query, name, fence).Scan(&found); errors.Is(err, sql.ErrNoRows) {
			return false, nil
		}
		return found, err
	})
}

func (s *Store) check(h *baton.Hold, run func(query string, name []byte, fence int64) (found bool, err error)) error {
	h.Token() // in a turn, this waits until the table has the hold
	found, err := false, error(nil)
	if h.Context().Err() == nil {
		found, err = run(s.names.Replace(`SELECT true FROM {locks} WHERE name = $1 AND $2::bigint = ANY (fences) FOR KEY SHARE`), []byte(h.Name()), h.Fence())
	}
	switch {
	case err != nil && sqlState(err) != serializationFailure:
		return fmt.Errorf("pgstore: check %q: %w", h.Name(), err)
	case err != nil && h.Context().Err() == nil:
		// The row has changed since the snapshot, perhaps only by another shared hold's end.
		return fmt.Errorf("pgstore: check %q: %w, or else the transaction must start again: %w", h.Name(), baton.ErrLost, err)
	case !found:
		return fmt.Errorf("pgstore: check %q: %w: the transaction does not see the hold", h.Name(), baton.ErrLost)
	}
	return nil
}
