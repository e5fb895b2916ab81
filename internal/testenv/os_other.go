//go:build !linux

package testenv

import (
	"os/exec"
	"time"
)

func dieWithParent(*exec.Cmd) {}

func awaitStop(int) {}

func unprivileged(cmd *exec.Cmd, dir string) *exec.Cmd {
	cmd.Dir = dir
	return cmd
}

func sleepPrecisely(d time.Duration) error {
	time.Sleep(d)
	return nil
}
