// Package testenv starts throwaway real servers on loopback, and a proxy that injects network faults in front of
// them. It serves tests and, through [Program], plain programs.
//
// BATON_TEST_REDIS_SERVER names the Redis binary (default redis-server), and BATON_TEST_REDIS_CONFIG has further
// lines for the redis.conf of every server but the sentinels. BATON_TEST_POSTGRES_BIN names the directory of
// PostgreSQL's programs (default Debian's). A missing server skips the test, or fails it
// when BATON_TEST_REQUIRE_SERVERS=1.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"
)

// startTimeout bounds every wait for a server. It is generous because machines that run tests are busy.
const startTimeout = 60 * time.Second

// T is the part of testing.TB that this package needs. Fatalf and Skipf do not return.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
	Logf(format string, args ...any)
	Cleanup(func())
	TempDir() string
}

// Eventually polls cond until it is true, and fails t if that takes longer than timeout.
func Eventually(t T, timeout time.Duration, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	for {
		late := time.Now().After(deadline)
		if cond() {
			return
		}
		if late {
			t.Fatalf("timed out after %v waiting for: %s", timeout, what)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// Slow skips the test under go test -short, for that reason.
func Slow(t T, reason string) {
	t.Helper()
	if testing.Testing() && testing.Short() {
		t.Skipf("skipped by -short: %s", reason)
	}
}

var reportedMissing sync.Map

// Require returns the path of an executable that the test needs. If there is none it skips the test, or fails it when
// BATON_TEST_REQUIRE_SERVERS=1. Under go test -short it always skips.
func Require(t T, binary string) string {
	t.Helper()
	Slow(t, "it runs "+binary)
	path, err := exec.LookPath(binary)
	if err != nil {
		missing(t, binary, err)
	}
	return path
}

func missing(t T, binary string, err error) {
	t.Helper()
	if os.Getenv("BATON_TEST_REQUIRE_SERVERS") == "1" {
		t.Fatalf("%s is required: %v", binary, err)
	}
	if _, reported := reportedMissing.LoadOrStore(binary, true); !reported {
		dir, _ := os.Getwd()
		tellUser(fmt.Sprintf("SKIPPED in %s: the tests that need %s; `make test` installs it and runs them\n", dir, binary))
	}
	t.Skipf("%s is not installed; `make test` installs it", binary)
}

// tellUser writes to the terminal, because `go test ./...` discards all output of a package that passes.
func tellUser(message string) {
	tty, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0)
	if err != nil {
		fmt.Fprint(os.Stderr, message)
		return
	}
	defer tty.Close()
	fmt.Fprint(tty, message)
}
