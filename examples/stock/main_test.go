package main

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

// asProgram makes the test binary, and the sellers that it starts, run main.
const asProgram = "STOCK_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

func shop(t *testing.T, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, os.Args[0], args...)
	cmd.Env = append(os.Environ(), asProgram+"=1")
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestOnlyTheLockPreventsOverselling(t *testing.T) {
	testenv.Slow(t, "it sells a thousand items")
	for name, storeURL := range map[string]func(*testing.T) string{
		"files": func(*testing.T) string { return "" },
		"redis": func(t *testing.T) string { return testenv.StartRedis(t).URL() + "?restart_grace=0" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := storeURL(t)
			out, err := shop(t, "-store", url)
			if err != nil || !strings.HasSuffix(out, "sold 1000 of 1000\n") || strings.Contains(out, "sold 0\n") {
				t.Errorf("with the lock, want all to sell 1000 together; got error %v and\n%s", err, out)
			}
			out, err = shop(t, "-store", url, "-no-lock")
			if err == nil || !strings.Contains(out, "oversold by ") {
				t.Errorf("without the lock, want overselling; got error %v and\n%s", err, out)
			}
		})
	}
}
