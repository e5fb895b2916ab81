// Package pgstore keeps locks in PostgreSQL, in a table that it creates on first use. A hold
// pins no connection, and [Store.Check] ties a transaction to one. See docs/postgres.md.
package pgstore

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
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

// FromURL returns the store at a postgres:// URL or a libpq connection string, which also suits
// programs on database/sql. It heeds the PG* variables and the password file. The parameters
// schema and table are those options; unknown ones go to the server as settings.
func FromURL(url string, opts ...Option) (*Store, error) {
	config, err := pgxpool.ParseConfig(withAtSignsEncoded(url))
	if err != nil {
		return nil, fmt.Errorf("pgstore: %w", withoutURL(err))
	}
	params := config.ConnConfig.RuntimeParams
	given := []Option{Schema(cmp.Or(params["schema"], "public")), Table(cmp.Or(params["table"], "baton_locks"))}
	params["application_name"] = cmp.Or(params["application_name"], params["fallback_application_name"], "baton")
	if addr := params["hostaddr"]; addr != "" && len(config.ConnConfig.Host) > 0 && !strings.Contains(addr, ",") {
		config.ConnConfig.LookupFunc = func(context.Context, string) ([]string, error) { return []string{addr}, nil }
		delete(params, "hostaddr")
	}
	if params["gssencmode"] != "require" {
		delete(params, "gssencmode")
	}
	for _, name := range clientParams {
		delete(params, name)
	}
	return newStore(config, append(given, opts...))
}

// clientParams are no settings of the server. Those of libpq tune what baton sees to by itself.
var clientParams = []string{
	"schema", "table", "fallback_application_name", "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count",
	"tcp_user_timeout", "load_balance_hosts", "sslcompression",
}

// withAtSignsEncoded lets a password have a bare @, which would make part of it a host's name.
func withAtSignsEncoded(url string) string {
	_, rest, isURL := strings.Cut(url, "://")
	if !isURL {
		return url
	}
	authority, _, _ := strings.Cut(rest, "/")
	authority, _, _ = strings.Cut(authority, "?")
	return strings.Replace(url, "@", "%40", max(strings.Count(authority, "@")-1, 0))
}

// withoutURL drops the text that pgx quotes, which it cannot always rid of a password.
func withoutURL(err error) error {
	text := err.Error()
	if _, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		text = text[strings.LastIndex(text, "`: ")+len("`: "):]
	}
	if strings.HasPrefix(text, "failed to parse as") || strings.HasPrefix(text, "invalid port") {
		return errors.New("want postgres://user:password@host:port/database, with / ? # @ % in a password percent-encoded")
	}
	return errors.New(text)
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

// install runs the DDL, unless another process is quicker.
func (s *Store) install(ctx context.Context, conn *pgx.Conn) error {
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
