package pgstore

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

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
