// Fencing shows a SQL database refusing a writer that has lost its lock without
// knowing it, as a process does that is paused between its last look at the
// context and its write. No lease can stop that writer; the fence does.
//
//	go run . [-store URL]
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	_ "modernc.org/sqlite"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/store"
)

var errStale = errors.New("refused: a later holder has written")

// setOwner writes only if no later holder has. The check and the write are one
// statement, so no pause can come between them.
func setOwner(ctx context.Context, db *sql.DB, owner string, fence int64) error {
	result, err := db.ExecContext(ctx, `UPDATE seats SET owner = $1, fence = $2 WHERE id = 42 AND fence <= $2`, owner, fence)
	if err != nil {
		return err
	}
	if n, err := result.RowsAffected(); err != nil || n > 0 {
		return err
	}
	return errStale
}

func run(ctx context.Context, out io.Writer, storeURL string) error {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	if _, err := db.ExecContext(ctx, `CREATE TABLE seats (id INTEGER PRIMARY KEY, owner TEXT, fence BIGINT NOT NULL);
		INSERT INTO seats VALUES (42, NULL, 0)`); err != nil {
		return err
	}
	s, err := store.Open(ctx, storeURL)
	if err != nil {
		return err
	}
	locks := baton.New(s)
	defer locks.Close()

	// The first writer stalls for longer than its lock lasts.
	stalled, err := locks.Lock(ctx, "seat:42", baton.TTL(500*time.Millisecond))
	if err != nil {
		return err
	}
	err = locks.Do(ctx, "seat:42", func(ctx context.Context, h *baton.Hold) error {
		return setOwner(ctx, db, "second", h.Fence())
	})
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "the second writer wrote")
	fmt.Fprintln(out, "the first writer woke up:", setOwner(ctx, db, "first", stalled.Fence()))

	var owner string
	if err := db.QueryRowContext(ctx, `SELECT owner FROM seats WHERE id = 42`).Scan(&owner); err != nil {
		return err
	}
	fmt.Fprintln(out, "the row says:", owner)
	return nil
}

func main() {
	storeURL := flag.String("store", "mem://", "the store's `URL`")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *storeURL); err != nil {
		log.Fatal(err)
	}
}
