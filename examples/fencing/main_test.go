package main

import (
	"strings"
	"testing"

	"github.com/batonlock/baton/internal/testenv"
)

func TestDatabaseRefusesTheStaleWriter(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out, testenv.StartRedis(t).URL()); err != nil {
		t.Fatal(err)
	}
	const want = "the second writer wrote\nthe first writer woke up: refused: a later holder has written\nthe row says: second\n"
	if out.String() != want {
		t.Errorf("got:\n%swant:\n%s", out.String(), want)
	}
}
