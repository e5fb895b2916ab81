//go:build linux || darwin

package filestore

import (
	"io/fs"
	"os"
	"syscall"
)

func ownerOf(info fs.FileInfo) (uid, gid int) {
	stat := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid), int(stat.Gid)
}

// isShared reports whether anyone but this user and root can write to the directory.
func isShared(dir fs.FileInfo) bool {
	uid, _ := ownerOf(dir)
	return dir.Mode()&0o022 != 0 || uid != os.Geteuid()
}

// share opens a file that this user made to all who can write to the directory,
// whatever the umask, and to nobody else who can reach it.
func (d directory) share(f *os.File) error {
	if !isShared(d.info) {
		return nil
	}
	uid, gid := ownerOf(d.info)
	// Only root can give a file away, and only a member can give it to a group.
	given := f.Chown(uid, gid) == nil
	ownerServed := given || uid == 0 || uid == os.Geteuid()
	groupServed := given || f.Chown(-1, gid) == nil

	dir := d.info.Mode()
	groupWrites, othersWrite := dir&0o020 != 0, dir&0o002 != 0
	mode := fs.FileMode(0o600)
	if groupServed && groupWrites || !groupServed && othersWrite {
		mode |= 0o060
	}
	if othersWrite {
		mode |= 0o006
	}
	if d.acl == nil && (othersWrite || ownerServed && (groupServed || !groupWrites)) {
		return f.Chmod(mode)
	}

	// No mode names exactly the right users.
	if d.shareByACL(f) == nil {
		return nil
	}
	if groupWrites && dir&0o001 == 0 {
		mode = 0o666 // the directory keeps everyone else out
	}
	return f.Chmod(mode)
}

// reshare shares a fence file that this user made while the directory was still
// private. Every other file is soon removed.
func (d directory) reshare() {
	if !isShared(d.info) {
		return
	}
	f, info, err := d.open(fenceFile)
	if err != nil {
		return
	}
	defer f.Close()
	// Another user chooses what has this name, so it must be seen to be a fence file.
	value, _ := valueOf(f, info.Size())
	if _, err := decodeReservation(value); err == nil {
		if uid, _ := ownerOf(info); uid == os.Geteuid() {
			_ = d.share(f)
		}
	}
}
