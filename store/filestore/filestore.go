// Package filestore keeps locks in a directory, for the processes of one host.
// It needs no server, and stays correct when a process is killed at any instant
// or the host loses power. The directory must be on a local file system.
package filestore

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/batonlock/baton/driver"
)

// A Store is a directory of locks, made by [New] or [Local].
type Store struct {
	dir  directory
	boot string
	// The clocks. Deadlines are kept on uptime, which nobody can set.
	uptime func() time.Duration
	wall   func() time.Time
}

// New returns the store in dir, which it creates with mode 0700 if need be.
// Every user who can write to the directory can take part.
func New(dir string) (*Store, error) {
	s, err := newStore(dir)
	if err != nil {
		return nil, fmt.Errorf("filestore: %w", err)
	}
	return s, nil
}

func newStore(path string) (*Store, error) {
	if path == "" {
		return nil, errors.New("no directory given")
	}
	dir, err := openDirectory(path)
	if err != nil {
		return nil, classify(err)
	}
	boot, err := bootID()
	if err != nil {
		return nil, classify(fmt.Errorf("identify this boot: %w", err))
	}
	return &Store{dir: dir, boot: boot, uptime: uptime, wall: time.Now}, nil
}

// classify makes every failure of the file system ErrUnavailable.
func classify(err error) error {
	if err == nil || errors.Is(err, driver.ErrUnsafe) {
		return err
	}
	return driver.Unavailable(err)
}

func unsafeFile(path string, why error) error {
	return fmt.Errorf("%w: %w", driver.ErrUnsafe, &fs.PathError{Op: "refusing", Path: path, Err: why})
}
