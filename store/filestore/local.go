package filestore

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"

	"github.com/batonlock/baton/driver"
)

// Local returns this user's private store on this host. It lies under
// .local/state/baton in the home directory that the user database names, so it
// is the same from cron, a service and a login shell.
func Local() (*Store, error) {
	u, err := user.Current()
	if err != nil {
		return nil, fmt.Errorf("filestore: find the home directory: %w", driver.Unavailable(err))
	}
	return localIn(u.HomeDir)
}

func localIn(home string) (*Store, error) {
	if !filepath.IsAbs(home) {
		return nil, fmt.Errorf("filestore: %w: the home directory %q is not an absolute path", driver.ErrUnavailable, home)
	}
	// Hosts that mount one home directory must not meet in it.
	s, err := New(filepath.Join(home, ".local", "state", "baton", "host"+machineID()))
	if err != nil {
		return nil, err
	}
	info, err := os.Lstat(s.dir.path)
	if err != nil {
		return nil, fmt.Errorf("filestore: %w", classify(err))
	}
	if !info.IsDir() || !isPrivate(info) {
		return nil, fmt.Errorf("filestore: %w: %s must be a directory of this user with mode 0700", driver.ErrUnsafe, s.dir.path)
	}
	return s, nil
}
