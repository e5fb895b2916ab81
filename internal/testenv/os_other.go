//go:build !linux

package testenv

import (
	"os/exec"
	"time"
)

func dieWithParent(*exec.Cmd) {}

func sleepPrecisely(d time.Duration) error {
	time.Sleep(d)
	return nil
}
