package pgstore

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/drivertest"
	"github.com/batonlock/baton/internal/testenv"
)

const patience = time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func open(t *testing.T, url string, opts ...Option) *Store {
	t.Helper()
	s, err := FromURL(url, opts...)
	must(t, err)
	return s
}

func clientOf(t *testing.T, s *Store) *baton.Client {
	c := baton.New(s)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

func client(t *testing.T, url string) *baton.Client { return clientOf(t, open(t, url)) }

func poolAt(t *testing.T, url string) *pgxpool.Pool {
	pool, err := pgxpool.New(context.Background(), url)
	must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func lock(t *testing.T, c *baton.Client, name string, opts ...baton.Option) *baton.Hold {
	t.Helper()
	h, err := c.Lock(t.Context(), name, append(opts, baton.Wait(patience))...)
	must(t, err)
	return h
}

func count(t *testing.T, server *testenv.Postgres, query string) int {
	t.Helper()
	n, err := strconv.Atoi(server.Query(query))
	must(t, err)
	return n
}

// harness gives each test a table of its own. The suite's own statements go straight to the server.
func harness(server *testenv.Postgres, url string) drivertest.Harness {
	run := func(s driver.Store, sql string) (string, error) {
		return testenv.Query(server.URL(), s.(*Store).names.Replace(sql))
	}
	return drivertest.Harness{
		Strict: true, Remote: true,
		NewStore: func(t *testing.T) driver.Store {
			s := open(t, url, Table(strings.ToLower("t"+rand.Text()[:12])))
			must(t, errorOf(run(s, s.DDL())))
			return s
		},
		Litter: func(t *testing.T, s driver.Store) int {
			text, err := run(s, "SELECT (SELECT count(*) FROM {locks}) + (SELECT count(*) FROM {values})")
			must(t, err)
			n, _ := strconv.Atoi(text)
			return n
		},
		Delete: func(t *testing.T, s driver.Store, _ string) { must(t, errorOf(run(s, "DELETE FROM {locks}"))) },
	}
}
