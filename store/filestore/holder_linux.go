package filestore

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// holderIsAsleep reports false if the process that has the file's lock is running,
// or waits for a CPU or a disk. One in another container cannot be seen, and
// counts as asleep.
func holderIsAsleep(file fs.FileInfo) bool {
	// Only the inode is compared, since a layered file system shows another device.
	inode := fmt.Sprint(":", file.Sys().(*syscall.Stat_t).Ino)
	locks, _ := os.ReadFile("/proc/locks")
	for line := range strings.Lines(string(locks)) {
		// 1: FLOCK ADVISORY WRITE pid major:minor:inode 0 EOF
		if f := strings.Fields(line); len(f) > 5 && f[1] == "FLOCK" && strings.HasSuffix(f[5], inode) && isWorking(f[4]) {
			return false
		}
	}
	return true
}

func isWorking(pid string) bool {
	threads, _ := filepath.Glob("/proc/" + pid + "/task/*/stat")
	for _, thread := range threads {
		stat, _ := os.ReadFile(thread)
		state := stat[bytes.LastIndexByte(stat, ')')+1:] // it follows the program's name
		if bytes.HasPrefix(state, []byte(" R")) || bytes.HasPrefix(state, []byte(" D")) {
			return true
		}
	}
	return false
}
