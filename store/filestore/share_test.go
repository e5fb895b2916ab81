//go:build linux || darwin

package filestore

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/batonlock/baton/driver"
)

// visit uses every kind of file, and opens all that others have left.
func visit(ctx context.Context, s *Store, session driver.Session) {
	id := fmt.Sprint(os.Getuid())
	must(session.Acquire(ctx, claim("kept", id), true))
	must(session.Acquire(ctx, claim("kept", id+"W"), true))
	must(session.Acquire(ctx, claim("brief", id), false))
	check(session.Release(ctx, claim("brief", id), driver.Leave{}))
	for _, file := range must(s.dir.files()) {
		if !strings.HasSuffix(file, tempSuffix) {
			check(must(openNoFollow(s.dir.join(file), false)).Close())
		}
	}
}

const team = 60000

var (
	root     = syscall.Credential{}
	owner    = syscall.Credential{Uid: 60001, Gid: 60001} // of a directory, and not in its group
	member   = syscall.Credential{Uid: 60002, Gid: 60002, Groups: []uint32{team}}
	member2  = syscall.Credential{Uid: 60003, Gid: 60003, Groups: []uint32{team}}
	stranger = syscall.Credential{Uid: 60004, Gid: owner.Gid}
)

// A host runs programs as several users.
type host struct {
	*testing.T
	top, program string
}

func newHost(t *testing.T) host {
	if os.Geteuid() != 0 {
		t.Skip("starting processes as other users needs root")
	}
	top := must(os.MkdirTemp("", "filestore")) // t.TempDir is closed to others
	t.Cleanup(func() { check(os.RemoveAll(top)) })
	check(os.Chmod(top, 0o755))
	program := filepath.Join(top, "program")
	// A copy written by this process could still be open in a child it forks.
	check(exec.Command("cp", must(os.Executable()), program).Run())
	check(os.Chmod(program, 0o755))
	return host{t, top, program}
}

func (h host) directory(owner syscall.Credential, mode fs.FileMode) string {
	dir := must(os.MkdirTemp(h.top, ""))
	check(os.Chown(dir, int(owner.Uid), team))
	check(os.Chmod(dir, mode))
	return dir
}

func as(user syscall.Credential, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &user}
	return cmd
}

// visits has the users visit in turn. Each stays until the last has been.
func (h host) visits(dir string, users ...syscall.Credential) {
	h.Helper()
	for _, user := range users {
		defer kill(start(h.T, as(user, h.program, dir), "visit"))
	}
}

func (h host) closedTo(dir string, user syscall.Credential) {
	h.Helper()
	for _, file := range must(filepath.Glob(filepath.Join(dir, "*"))) {
		if as(user, "sh", "-c", `true < "$0" || true >> "$0"`, file).Run() == nil {
			h.Errorf("user %d can open %s", user.Uid, file)
		}
	}
}

func TestWhoeverCanWriteToTheDirectoryMayRunFirst(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	for _, test := range []struct {
		owner syscall.Credential
		mode  fs.FileMode
		a, b  syscall.Credential
	}{
		{owner, 0o700, root, owner},
		{owner, 0o755, root, owner},
		{root, 0o770, member, member2},
		{root, 0o775 | fs.ModeSetgid, root, member},
		{root, 0o770 | fs.ModeSticky, member, member2},
		{root, 0o777 | fs.ModeSticky, member, stranger},
		{owner, 0o770, owner, member},
	} {
		t.Run(fmt.Sprintf("%v of %d", test.mode, test.owner.Uid), func(t *testing.T) {
			h := host{t, h.top, h.program}
			h.visits(h.directory(test.owner, test.mode), test.a, test.b)
			dir := h.directory(test.owner, test.mode)
			h.visits(dir, test.b, test.a)
			if test.mode&0o002 == 0 {
				h.closedTo(dir, stranger)
			}
		})
	}
}

func TestDirectoryThatIsSharedAfterItsFirstUse(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	dir := h.directory(root, 0o700)
	check(must(client(t, must(New(dir))).Lock(t.Context(), "n")).Unlock(t.Context()))
	check(os.Chmod(dir, 0o770))
	h.visits(dir, root, member)
}
