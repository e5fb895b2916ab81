//go:build linux || darwin

package filestore

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/batonlock/baton"
)

func TestLocalIsPrivateAndIgnoresTheEnvironment(t *testing.T) {
	home := t.TempDir()
	path := must(localIn(home)).dir.path
	if mode := must(os.Stat(path)).Mode().Perm(); mode != 0o700 || !strings.HasPrefix(path, home) {
		t.Errorf("%s has mode %v", path, mode)
	}
	for _, variable := range []string{"HOME", "TMPDIR", "XDG_RUNTIME_DIR", "XDG_STATE_HOME"} {
		t.Setenv(variable, filepath.Join(home, "elsewhere"))
	}
	if again := must(localIn(home)).dir.path; again != path {
		t.Errorf("moved from %s to %s", path, again)
	}
	check(os.Chmod(path, 0o770))
	_, err := localIn(home)
	wantErr(t, err, baton.ErrUnsafe)
	for _, home := range []string{"", os.DevNull} {
		_, err = localIn(home)
		wantErr(t, err, baton.ErrUnavailable)
		if !strings.Contains(err.Error(), "file://") {
			t.Errorf("no remedy in: %v", err)
		}
	}
}
