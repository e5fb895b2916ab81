package filestore

import (
	"errors"
	"os"
	"testing"
)

func TestUsersThatNoModeCanName(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	listed := must(os.Open(h.directory(root, 0o755)))
	defer listed.Close()
	err := writeACL(listed, []aclEntry{
		{Tag: aclOwner, Permissions: 7}, {Tag: aclUser, Permissions: 7, ID: owner.Uid}, {Tag: aclUser, Permissions: 7, ID: member.Uid},
		{Tag: aclOwnerGroup, Permissions: 5}, {Tag: aclMask, Permissions: 7}, {Tag: aclOthers, Permissions: 5},
	})
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip("this file system has no access control lists")
	}
	check(err)
	h.visits(listed.Name(), owner, member)
	h.closedTo(listed.Name(), member2)

	ownerFirst, memberFirst := h.directory(owner, 0o775), h.directory(owner, 0o775)
	h.visits(ownerFirst, owner, member)
	h.visits(memberFirst, member, owner)
	for _, dir := range []string{listed.Name(), ownerFirst, memberFirst} {
		h.closedTo(dir, stranger)
	}
}
