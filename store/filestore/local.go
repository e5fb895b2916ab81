package filestore

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/batonlock/baton/driver"
)

// Local returns this user's private store on this host. It lies under
// .local/state/baton in the home directory that the user database names, so it
// is the same from cron, a service and a login shell. A user who has no such
// directory is refused, since any other choice could differ between processes.
func Local() (*Store, error) {
	home, err := homeDirectory()
	if err != nil {
		return nil, noLocalStore(fmt.Errorf("filestore: find the home directory: %w", err))
	}
	return localIn(home)
}

func noLocalStore(why error) error {
	return fmt.Errorf("%w; name a directory in place of local, as in file:///var/lib/baton", driver.Unavailable(why))
}

func localIn(home string) (*Store, error) {
	if !filepath.IsAbs(home) {
		return nil, noLocalStore(fmt.Errorf("filestore: the home directory %q is not an absolute path", home))
	}
	// Hosts that mount one home directory must not meet in it.
	s, err := New(filepath.Join(home, ".local", "state", "baton", "host"+machineID()))
	if err != nil {
		return nil, noLocalStore(err)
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
