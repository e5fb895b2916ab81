//go:build !unix

package testenv

// Freeze needs Unix.
func (*Process) Freeze() { panic("testenv: only Unix can stop a process") }

// Thaw needs Unix.
func (*Process) Thaw() { panic("testenv: only Unix can stop a process") }
