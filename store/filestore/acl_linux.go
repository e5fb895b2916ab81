package filestore

import (
	"cmp"
	"encoding/binary"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// A POSIX access control list is an extended attribute: a version, and then
// entries in the order of their tags and ids.
const (
	aclAttribute = "system.posix_acl_access"
	aclVersion   = 2

	aclOwner      = 0x01
	aclUser       = 0x02
	aclOwnerGroup = 0x04
	aclGroup      = 0x08
	aclMask       = 0x10
	aclOthers     = 0x20

	aclWrite     = 2
	aclReadWrite = 6
)

type aclEntry struct {
	Tag, Permissions uint16
	ID               uint32
}

// readACL returns nil if the path has no list beyond its mode.
func readACL(path string) []aclEntry {
	data := make([]byte, 4096)
	n, err := unix.Getxattr(path, aclAttribute, data)
	if err != nil || n < 4 {
		return nil
	}
	acl := make([]aclEntry, (n-4)/binary.Size(aclEntry{}))
	_, _ = binary.Decode(data[4:n], binary.LittleEndian, acl) // it has the size for that
	return acl
}

// shareByACL names the directory's users and groups in the file's list. Those who
// can write to the directory can read and write the file.
func (d directory) shareByACL(f *os.File) error {
	mode := uint16(d.info.Mode().Perm())
	ifWrites := func(permissions uint16) uint16 {
		if permissions&aclWrite == 0 {
			return 0
		}
		return aclReadWrite
	}
	uid, gid := ownerOf(d.info)
	acl := []aclEntry{
		{Tag: aclOwner, Permissions: aclReadWrite},
		{Tag: aclUser, Permissions: aclReadWrite, ID: uint32(uid)},
		{Tag: aclOwnerGroup, Permissions: ifWrites(mode)}, // it may be any group
		{Tag: aclMask, Permissions: aclReadWrite},
		{Tag: aclOthers, Permissions: ifWrites(mode)},
	}
	mask, named := mode>>3, d.acl // with a list, the mode's group bits are its mask
	if named == nil {
		named = []aclEntry{{Tag: aclOwnerGroup, Permissions: mask}}
	}
	for _, e := range named {
		if e.Tag == aclOwnerGroup {
			e.Tag, e.ID = aclGroup, uint32(gid)
		}
		if e.Tag == aclUser || e.Tag == aclGroup {
			acl = append(acl, aclEntry{e.Tag, ifWrites(e.Permissions & mask), e.ID})
		}
	}
	return writeACL(f, acl)
}

func writeACL(f *os.File, acl []aclEntry) error {
	slices.SortStableFunc(acl, func(a, b aclEntry) int { return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID)) })
	data, err := binary.Append(binary.LittleEndian.AppendUint32(nil, aclVersion), binary.LittleEndian, acl)
	if err != nil {
		return err
	}
	// Unlike Fd, this is sure to leave a pipe's reads interruptible.
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	closed := conn.Control(func(fd uintptr) { err = unix.Fsetxattr(int(fd), aclAttribute, data, 0) })
	return cmp.Or(closed, err)
}
