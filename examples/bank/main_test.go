package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/batonlock/baton/internal/testenv"
)

// asProgram makes the test binary, and the tellers that it starts, run main.
const asProgram = "BANK_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

func TestTotalStaysExactWhileATellerIsPaused(t *testing.T) {
	testenv.Slow(t, "waits out a lease")
	cmd := exec.CommandContext(t.Context(), os.Args[0], testenv.StartPostgres(t).URL())
	cmd.Env = append(os.Environ(), asProgram+"=1")
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(out), "teller 1 was refused\n") || !strings.HasSuffix(string(out), "has 3000 of 3000\n") {
		t.Errorf("got error %v and\n%s", err, out)
	}
}
