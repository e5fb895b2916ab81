// Package docs_test keeps the manual true to the code.
package docs_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// matches calls each with the first group of every match in every page.
func matches(pattern string, each func(page, match string)) {
	for _, page := range append(must(filepath.Glob("*.md")), "../README.md", "../CHANGELOG.md") {
		for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(must(os.ReadFile(page))), -1) {
			each(page, m[1])
		}
	}
}

// The blocks may use what testdata/prelude.go.txt declares. The README's program
// is built and run by the command's tests.
func TestGoBlocksCompile(t *testing.T) {
	source := string(must(os.ReadFile("testdata/prelude.go.txt")))
	matches("(?s)```go\n(.*?)```", func(page, block string) {
		switch {
		case strings.HasPrefix(block, "package "):
		case strings.HasPrefix(block, "func "):
			source += fmt.Sprintf("\n//line %s:1\n%s", page, block)
		default:
			source += fmt.Sprintf("\nfunc _() error {\n//line %s:1\n%s\nreturn nil\n}\n", page, block)
		}
	})
	dir := t.TempDir()
	file, overlay := filepath.Join(dir, "blocks.go"), filepath.Join(dir, "overlay.json")
	replace := map[string]map[string]string{"Replace": {must(filepath.Abs("blocks/blocks.go")): file}}
	for path, content := range map[string][]byte{file: []byte(source), overlay: must(json.Marshal(replace))} {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if out, err := exec.Command("go", "build", "-overlay", overlay, "./blocks").CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	matches(`\]\(([^)#:]+)[)#]`, func(page, target string) {
		if _, err := os.Stat(filepath.Join(filepath.Dir(page), target)); err != nil {
			t.Errorf("%s: %v", page, err)
		}
	})
}

func TestIndexNamesTestsThatExist(t *testing.T) {
	var source strings.Builder
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, "_test.go") || strings.HasSuffix(filepath.Dir(path), "drivertest") {
			source.Write(must(os.ReadFile(path)))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	named := 0
	matches("`((?:[A-Z][a-z]*){3,})`", func(page, name string) {
		if page != "testing.md" || strings.HasPrefix(name, "Err") || strings.HasPrefix(name, "InterProcess") || name == "HoldAtLeast" || name == strings.ToUpper(name) || name[0] == 'R' && name[1] < 'a' {
			return
		}
		if !strings.HasPrefix(name, "Test") {
			name = strings.ToLower(name[:1]) + name[1:]
		}
		if named++; !strings.Contains(source.String(), "func "+name+"(") {
			t.Errorf("there is no test %s", name)
		}
	})
	if named == 0 {
		t.Error("testing.md names no test")
	}
}
