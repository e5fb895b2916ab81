//go:build unix

package testenv

import (
	"os"

	"golang.org/x/sys/unix"
)

// lockFile waits for an exclusive lock, which ends when f is closed.
func lockFile(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_EX) }
