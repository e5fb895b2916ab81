package job

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// executable stays valid if the binary is replaced, and gives the watchdog a
// process name that a kill by the program's name does not match.
func executable() (string, error) { return "/proc/self/exe", nil }

// adoptOrphans makes this process the parent of descendants that lose theirs.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// adoptedGroups returns the process groups of this process's children, leaving
// out daemons, which have a session of their own.
func adoptedGroups() []int {
	var info unix.Siginfo
	if unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == unix.ECHILD {
		return nil
	}
	session, _ := unix.Getsid(0)
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	var groups []int
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			pid, _ := strconv.Atoi(child)
			sid, _ := unix.Getsid(pid)
			if group, err := unix.Getpgid(pid); err == nil && sid == session {
				groups = append(groups, group)
			}
		}
	}
	return groups
}
