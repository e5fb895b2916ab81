//go:build unix && !linux

package job

import (
	"os"
	"syscall"
)

func executable() (string, error) { return os.Executable() }

// Only Linux lets a process follow descendants out of their process group.

func adoptOrphans() {}

func dieWithParent(*syscall.SysProcAttr) {}

func adoptedGroups() []int { return nil }
