package pgstore

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/checkup"
	"github.com/batonlock/baton/internal/resend"
)

// The SQLSTATE codes that call for something.
const (
	serializationFailure  = "40001"
	insufficientPrivilege = "42501"
	tooManyConnections    = "53300"
	protocolViolation     = "08P01"
	readOnlyTransaction   = "25006"
	noSuchStatement       = "26000"
	duplicateStatement    = "42P05"
	inRecovery            = "55000"
)

var (
	errUnconfirmed = driver.Unavailable(errors.New("PostgreSQL warned that the commit may not have reached its standby"))
	errChecked     = driver.Unavailable(errors.New("a transaction that passed Check is still open"))
	errContended   = driver.Unavailable(errors.New("the lock's row keeps changing"))
	errStandby     = driver.Unavailable(&checkup.Diagnosis{Cause: "PostgreSQL is a standby, or read-only", Remedy: "give the primary's address, or every host's"})
)

// sqlState works with the errors of pgx and of lib/pq.
func sqlState(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}

func isStandby(err error) bool {
	return sqlState(err) == readOnlyTransaction || sqlState(err) == inRecovery
}

// isFull reports whether the server, or PgBouncer, has no connection to spare.
func isFull(err error) bool {
	return sqlState(err) == tooManyConnections || sqlState(err) == protocolViolation && strings.Contains(err.Error(), "no more connections")
}

func isNotInstalled(err error) bool {
	code := sqlState(err)
	return code == "42883" || code == "42P01" || code == "3F000" // no such function, table or schema
}

// classify makes every error an outage that time can cure, except where the server refuses the
// role, the database or the tables.
func (s *Store) classify(err error) error {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		err = refusal // without the failures of the ways to connect that were tried before
	}
	code := sqlState(err)
	switch class := code[:min(len(code), 2)]; {
	case err == nil || resend.IsOutage(err):
		return err
	case isStandby(err):
		return errStandby
	case code == insufficientPrivilege:
		return &checkup.Diagnosis{
			Cause: "PostgreSQL says " + strings.TrimPrefix(err.Error(), "ERROR: "), Err: err,
			Remedy: s.names.Replace("have an owner run the statements of Store.DDL or `baton doctor --ddl`, and grant this role " +
				"SELECT, INSERT, UPDATE and DELETE on {locks}, {state} and {values}; or name a schema in which it may create them"),
		}
	case class == "28" || class == "3D" || class == "42" || class == "22":
		return fmt.Errorf("PostgreSQL refuses: %w", err)
	}
	return driver.Unavailable(err)
}
