package redisstore_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/batonlock/baton"

// linkedModules returns the modules that a program which imports the packages links.
func linkedModules(t *testing.T, packages ...string) []string {
	t.Helper()
	args := append([]string{"list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}"}, packages...)
	out, err := exec.CommandContext(t.Context(), "go", args...).Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	return slices.Compact(slices.Sorted(strings.FieldsSeq(string(out))))
}

func TestRedisProgramLinksNeitherZooKeeperNorCobra(t *testing.T) {
	t.Parallel()
	modules := linkedModules(t, module, module+"/store/redisstore")
	if !slices.Contains(modules, "github.com/redis/go-redis/v9") {
		t.Fatalf("go-redis is missing from %v", modules)
	}
	for _, m := range modules {
		if strings.Contains(m, "zookeeper") || strings.Contains(m, "cobra") {
			t.Errorf("it links %s", m)
		}
	}
}

func TestRootPackageNeedsOnlyTheStandardLibrary(t *testing.T) {
	t.Parallel()
	if modules := linkedModules(t, module); !slices.Equal(modules, []string{module}) {
		t.Errorf("it links %v", modules)
	}
}
