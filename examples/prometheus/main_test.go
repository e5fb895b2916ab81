package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store/memstore"
)

func TestScrapeShowsTheStuckLockAndWhatTheRulesUse(t *testing.T) {
	locks, err := newClient(memstore.New())
	if err != nil {
		t.Fatal(err)
	}
	defer locks.Close()
	scrapes := func(pattern string) {
		t.Helper()
		testenv.Eventually(t, 30*time.Second, pattern, func() bool {
			response := httptest.NewRecorder()
			promhttp.Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
			return regexp.MustCompile("(?m)^" + pattern + "$").Match(response.Body.Bytes())
		})
	}

	getStuck(t.Context(), locks)
	scrapes(`baton_hold_active\{.*baton_name="stock".*\} 1`)
	scrapes(`baton_wait_active\{.*baton_name="stock".*\} 3`)
	if _, err := locks.ForceUnlock(t.Context(), "stock:42"); err != nil {
		t.Fatal(err)
	}

	page, err := os.ReadFile("../../docs/observability.md")
	if err != nil {
		t.Fatal(err)
	}
	used := regexp.MustCompile(`expr: .*\((baton_\w+_(seconds|total))`).FindAllSubmatch(page, -1)
	if len(used) != 3 {
		t.Errorf("found %d rules, want 3", len(used))
	}
	for _, rule := range used {
		scrapes(string(rule[1]) + `\{.*baton_name="stock".*\} [0.]*[1-9].*`)
	}
}
