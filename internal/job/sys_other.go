//go:build unix && !linux

package job

import (
	"os"
	"syscall"
	"time"
)

func executable() (string, error) { return os.Executable() }

// Only Linux lets a process follow descendants out of their process group.

func adoptOrphans() {}

func dieWithParent(*syscall.SysProcAttr) {}

func ownChildren() []int { return nil }

func (search) addDescendants(*processes) {}

// Nor do the others act for a watchdog that is dead or stopped.

func killAtExit(target) (cancel func()) { return func() {} }

type alarm struct{}

func newAlarm() alarm { return alarm{} }

func (alarm) set(instant, time.Duration) {}

func forbidCoreDump(int) {}
