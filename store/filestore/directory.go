package filestore

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// The files of a store. Any other file in its directory is left alone.
const (
	fenceFile   = "baton.fence"
	queueSuffix = ".baton-lock"  // after the digest of a name
	valueSuffix = ".baton-value" // after that digest and the kind
	pipeSuffix  = ".baton-bell"  // after the id of a session
	tempSuffix  = ".baton-new"   // a file that gets its real name once it is complete
)

func queueFile(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:]) + queueSuffix
}

// A directory makes files that all who may write to it can use.
type directory struct {
	path string
	info fs.FileInfo
	acl  []aclEntry // nil if its mode says it all
}

func openDirectory(path string) (d directory, err error) {
	if d.path, err = filepath.Abs(path); err != nil {
		return d, err
	}
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return d, err
	}
	if d.info, err = os.Stat(d.path); err != nil {
		return d, err
	}
	d.acl = readACL(d.path)
	d.reshare()
	return d, nil
}

func (d directory) join(file string) string { return filepath.Join(d.path, file) }

func (d directory) tempPath() string { return d.join(rand.Text() + tempSuffix) }

func (d directory) files() ([]string, error) {
	f, err := os.Open(d.path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(0)
}

// open opens a regular file, never through a symbolic link.
func (d directory) open(file string) (*os.File, fs.FileInfo, error) {
	return openRegular(d.join(file), false)
}

func openRegular(path string, create bool) (*os.File, fs.FileInfo, error) {
	f, err := openNoFollow(path, create)
	var info fs.FileInfo
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil, err
	case err != nil:
		info, _ = os.Lstat(path) // only to explain err
	default:
		if info, err = f.Stat(); err == nil && info.Mode().IsRegular() {
			return f, info, nil
		}
		_ = f.Close()
	}
	if info != nil && !info.Mode().IsRegular() {
		err = unsafeFile(path, errors.New("not a regular file"))
	}
	return nil, nil, err
}

// openOrCreate returns neither a file nor an error if another process got in the
// way, and the caller should try again.
func (d directory) openOrCreate(file string) (*os.File, fs.FileInfo, error) {
	path := d.join(file)
	f, info, err := openRegular(path, false)
	if !errors.Is(err, fs.ErrNotExist) {
		return f, info, err
	}
	if !isShared(d.info) {
		f, info, err = openRegular(path, true)
	} else if err = d.createShared(path); err == nil {
		f, info, err = openRegular(path, false)
		return f, info, unlessMissing(err)
	}
	if errors.Is(err, fs.ErrExist) {
		err = nil
	}
	return f, info, err
}

// createShared gives a file its name only once it is shared. Dying in between would
// leave a file that bars other users.
func (d directory) createShared(path string) error {
	f, err := openNoFollow(d.tempPath(), true)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if err := errors.Join(d.share(f), f.Close()); err != nil {
		return err
	}
	return os.Link(f.Name(), path)
}
