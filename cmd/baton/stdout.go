//go:build unix

package main

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// needStdout fails if standard output was closed when the program started.
//
// The Go runtime hides that: it opens /dev/null in its place, for reading and
// writing. A shell's >/dev/null opens it for writing alone, and a program that
// silences its child usually opens it once for several descriptors.
func needStdout() error {
	flags, err := unix.FcntlInt(uintptr(unix.Stdout), unix.F_GETFL, 0)
	if err != nil || flags&unix.O_ACCMODE != unix.O_RDWR || !stdoutIsNull() || nullIsShared(flags) {
		return nil
	}
	return outputExit(errors.New("standard output is closed (to discard the output, use a shell's >/dev/null)"))
}

func stdoutIsNull() bool {
	out, _ := os.Stdout.Stat()
	null, _ := os.Stat(os.DevNull)
	return os.SameFile(out, null)
}

// nullIsShared reports whether standard input or error is a duplicate of standard
// output. Duplicates share their flags, and O_APPEND means nothing to /dev/null.
func nullIsShared(flags int) bool {
	others := func() (flags [2]int) {
		flags[0], _ = unix.FcntlInt(uintptr(unix.Stdin), unix.F_GETFL, 0)
		flags[1], _ = unix.FcntlInt(uintptr(unix.Stderr), unix.F_GETFL, 0)
		return flags
	}
	before := others()
	_, _ = unix.FcntlInt(uintptr(unix.Stdout), unix.F_SETFL, flags^unix.O_APPEND)
	return others() != before
}
