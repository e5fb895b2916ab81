//go:build unix

package job

import (
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// A terminal is a descriptor of the controlling terminal, or -1 without one.
type terminal int

func openTerminal() terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	return terminal(fd)
}

// owner returns the foreground process group, or 0.
func (t terminal) owner() int {
	group, err := unix.IoctlGetInt(int(t), unix.TIOCGPGRP)
	if err != nil {
		return 0
	}
	return group
}

// give puts group in the foreground. It leaves SIGTTOU ignored, as it must be
// to do that from the background.
func (t terminal) give(group int) {
	signal.Ignore(syscall.SIGTTOU)
	_ = unix.IoctlSetPointerInt(int(t), unix.TIOCSPGRP, group) // the group or the terminal has gone
}

// reclaim gives group the terminal if its owner has died. A live owner is the
// user's shell or another of its jobs.
func (t terminal) reclaim(group int) {
	if owner := t.owner(); owner > 0 && !groupExists(owner) {
		t.give(group)
	}
}

// standsAlone reports whether this process can give its terminal away without
// being asked: it is no part of a pipeline, nor in the background of a script,
// where other members of its group may be using the terminal.
func standsAlone() bool {
	for _, fd := range stdio {
		var stat unix.Stat_t
		if unix.Fstat(int(fd), &stat) == nil && (stat.Mode&unix.S_IFMT == unix.S_IFIFO || stat.Mode&unix.S_IFMT == unix.S_IFSOCK) {
			return false
		}
	}
	return terminal(syscall.Stdin).owner() > 0 || ownGroup() == syscall.Getpid()
}

func ownGroup() int {
	group, _ := unix.Getpgid(0)
	return group
}

// underJobControl reports whether a shell made this process's group, and so
// could continue it after a stop.
func underJobControl() bool {
	session, _ := unix.Getsid(0)
	return ownGroup() != session
}
