//go:build linux && (!cgo || osusergo)

package filestore

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
)

// homeDirectory does without os/user, which in this build believes $HOME for a
// user who is not in /etc/passwd. getent finds such a user where the C library
// would, as in LDAP, so that all builds agree on the place.
func homeDirectory() (string, error) {
	uid := strconv.Itoa(os.Getuid())
	entries, _ := os.ReadFile("/etc/passwd") // a container may have none
	if home, ok := homeIn(entries, uid); ok {
		return home, nil
	}
	for _, getent := range []string{"/usr/bin/getent", "getent"} {
		entries, _ = exec.Command(getent, "passwd", uid).Output() // it fails for an unknown user
		if home, ok := homeIn(entries, uid); ok {
			return home, nil
		}
	}
	return "", fmt.Errorf("uid %s is not in the user database", uid)
}

// homeIn searches lines of the form name:password:uid:gid:comment:home:shell.
func homeIn(entries []byte, uid string) (home string, found bool) {
	for line := range strings.Lines(string(entries)) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		// A name that starts with one of these is a comment, or a rule for NIS.
		if len(fields) >= 6 && fields[2] == uid && strings.IndexAny(fields[0], "#+-") != 0 {
			return fields[5], true
		}
	}
	return "", false
}
