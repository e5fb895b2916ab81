//go:build unix

package testenv

import "syscall"

// Freeze stops the process with SIGSTOP, unless it has ended.
func (p *Process) Freeze() { _ = p.cmd.Process.Signal(syscall.SIGSTOP) }

// Thaw continues a frozen process.
func (p *Process) Thaw() { _ = p.cmd.Process.Signal(syscall.SIGCONT) }
