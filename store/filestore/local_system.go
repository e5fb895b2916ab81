//go:build !linux || (cgo && !osusergo)

package filestore

import "os/user"

// homeDirectory asks the system's user database.
func homeDirectory() (string, error) {
	u, err := user.Current()
	if err != nil {
		return "", err
	}
	return u.HomeDir, nil
}
