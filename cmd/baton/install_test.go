//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/batonlock/baton/internal/testenv"
)

// outside runs a script in a directory outside the checkout, beside a clone of it
// named baton. A build with a cold cache takes longer than patience.
func outside(t *testing.T, script string) (s *site, output string) {
	t.Helper()
	s = newSite(t)
	testenv.Require(t, "git")
	checkout, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	if s.command("git", "-C", checkout, "cat-file", "-e", "HEAD:./cmd/baton").Run() != nil {
		t.Skip("the source is not a git checkout")
	}
	p := s.command("sh", "-ec", `git clone -q "file://$0" baton`+"\n"+script, checkout)
	// Built as make dist builds, each new directory can use what the build cache has.
	p.Env = append(p.Env, "GOBIN="+filepath.Join(s.dir, "bin"), "CGO_ENABLED=0", "GOFLAGS=-trimpath "+os.Getenv("GOFLAGS"))
	if err := p.Run(); err != nil {
		t.Fatalf("%v\n%s%s", err, &p.stdout, &p.stderr)
	}
	return s, p.stdout.String()
}

func TestInstalledCommandRunsAJobOnEachStore(t *testing.T) {
	testenv.Require(t, "make")
	install := shellBlocks(t, "docs/install.md", "The command")[0]
	script := fmt.Sprintf(`(cd baton
		%s
		make -s dist VERSION=v1.2.3 PLATFORMS=%s/%s >/dev/null)
		cp baton/dist/* .
		rm -rf baton
		shasum -a 256 -c SHA256SUMS >/dev/null
		tar -xzf baton_v1.2.3_*.tar.gz
		mv baton_v1.2.3_*/ archive
		cd archive
		grep -q hold-at-least man/baton-run.1
		test -s man/baton.1 -a -s completions/baton.bash -a -s completions/_baton -a -s completions/baton.fish -a -s LICENSE`, install, runtime.GOOS, runtime.GOARCH)
	s, _ := outside(t, script)
	s.command("bin/baton", "--version").start().exits(0).shows("^baton version ")
	s.command("archive/baton", "--version").start().exits(0).prints("baton version v1.2.3\n")
	for kind, start := range everyStore {
		t.Run(kind, func(t *testing.T) {
			s := &site{T: t, dir: s.dir, url: start(t)(0)}
			for _, program := range []string{"bin/baton", "archive/baton"} {
				s.command(program, "run", "demo", "--", "echo", "hello").start().exits(0).prints("hello\n")
			}
		})
	}
}

func TestLibraryBuildsInAnotherModule(t *testing.T) {
	require := shellBlocks(t, "README.md", "In Go")[0]
	_, out := outside(t, `mkdir app
		cd app
		go mod init example.com/app
		sed -n '/^package main/,/^}/p' ../baton/README.md >main.go
		`+require+`
		go run . "$BATON_STORE"`)
	if !strings.HasPrefix(out, "holding stock:42") {
		t.Errorf("got %q", out)
	}
}
