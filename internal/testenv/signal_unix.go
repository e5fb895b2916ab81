//go:build unix

package testenv

import "syscall"

// Freeze stops the process with SIGSTOP, unless it has ended. On Linux it returns once every thread has stopped.
func (p *Process) Freeze() {
	if p.cmd.Process.Signal(syscall.SIGSTOP) == nil {
		awaitStop(p.cmd.Process.Pid)
	}
}

// Thaw continues a frozen process.
func (p *Process) Thaw() { _ = p.cmd.Process.Signal(syscall.SIGCONT) }
