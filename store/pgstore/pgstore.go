// Package pgstore keeps locks in PostgreSQL, in a table that it creates on first use. A hold
// pins no connection, and [Store.Check] ties a transaction to one. See docs/postgres.md.
package pgstore

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

//go:embed schema.sql
var schemaSQL string

// A Store is a table of locks in one database. It holds no connections of its own; each
// baton.Client closes those that it opened.
type Store struct {
	config        *pgxpool.Config
	schema, table string
	names         *strings.Replacer // of the placeholders in SQL
}

// An Option configures a [Store].
type Option func(*Store)

// Schema names the schema of baton's tables. The default is "public", whatever the search path,
// so that every role finds the same locks.
func Schema(name string) Option { return func(s *Store) { s.schema = name } }

// Table names the table of locks, and starts the names of two more tables and a function. The
// default is "baton_locks".
func Table(name string) Option { return func(s *Store) { s.table = name } }

// New returns a store in the database of the program's pool, which it never closes. It makes
// up to five connections of its own with that pool's settings, so a pool that is full cannot
// cost a hold its renewal.
func New(pool *pgxpool.Pool, opts ...Option) (*Store, error) {
	if pool == nil {
		return nil, errors.New("pgstore: the pool is nil")
	}
	return newStore(pool.Config(), opts)
}

func newStore(config *pgxpool.Config, opts []Option) (*Store, error) {
	s := &Store{config: config, schema: "public", table: "baton_locks"}
	for _, opt := range opts {
		opt(s)
	}
	const longest = 63 - len("_save_v1") // the server cuts longer names short
	for _, name := range []string{s.schema, s.table} {
		if name == "" || len(name) > longest || !utf8.ValidString(name) || strings.ContainsAny(name, "\x00$\\") {
			return nil, fmt.Errorf(`pgstore: %q cannot name a schema or a table: want 1 to %d bytes of UTF-8, without $ or \`, name, longest)
		}
	}
	quoted := func(suffix string) string { return pgx.Identifier{s.schema, s.table + suffix}.Sanitize() }
	literal := func(suffix string) string { return "'" + strings.ReplaceAll(quoted(suffix), "'", "''") + "'" }
	s.names = strings.NewReplacer("{locks}", quoted(""), "{state}", quoted("_state"), "{values}", quoted("_values"),
		"{values_index}", pgx.Identifier{s.table + "_expiry"}.Sanitize(), "{save}", quoted("_save_v1"),
		"{state_literal}", literal("_state"), "{locks_literal}", literal(""), "{schema}", pgx.Identifier{s.schema}.Sanitize())
	return s, nil
}

// DDL returns the statements that create baton's tables and function in a schema that exists.
// They can be run again. A role that did not run them needs SELECT, INSERT, UPDATE and DELETE on
// the tables.
func (s *Store) DDL() string { return s.names.Replace(schemaSQL) }

// install ends the transaction that missed the tables, and runs the DDL unless another process is quicker.
func (s *Store) install(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, err := conn.Exec(ctx, "ROLLBACK"); err != nil {
		return err
	}
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		const key = 0x6261746f6e // "baton"
		if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock($1::bigint)", int64(key)); err != nil {
			return err
		}
		var hasSchema bool
		var parts int
		err := tx.QueryRow(ctx, `SELECT count(*) > 0,
			coalesce(sum((SELECT count(*) FROM pg_class WHERE relnamespace = n.oid AND relname::text IN ($2::text, $2 || '_state', $2 || '_values'))
			+ (SELECT count(*) FROM pg_proc WHERE pronamespace = n.oid AND proname = $2 || '_save_v1')), 0)::int
			FROM pg_namespace n WHERE nspname = $1`, s.schema, s.table).Scan(&hasSchema, &parts)
		if err != nil || parts == 4 {
			return err
		}
		ddl := s.DDL()
		if !hasSchema {
			ddl = s.names.Replace("CREATE SCHEMA {schema};") + ddl
		}
		_, err = tx.Conn().PgConn().Exec(ctx, ddl).ReadAll()
		return err
	})
}
