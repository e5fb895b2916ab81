package testenv

import (
	"os/exec"
	"runtime"
	"syscall"
)

// Process is a child that, on Linux, dies with this process.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// StartProcess starts cmd. The caller must Kill it.
func StartProcess(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	dieWithParent(cmd)
	started := make(chan error)
	go func() {
		// The death signal is sent when the forking thread ends, so that thread is kept for the child's life.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		t.Fatalf("start %s: %v", cmd.Path, err)
	}
	return p
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool { return isClosed(p.exited) }

// Kill ends the process with SIGKILL and waits for it. It is safe to repeat.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// Quit ends the process with SIGQUIT and waits for it. It is safe to repeat.
func (p *Process) Quit() {
	_ = p.cmd.Process.Signal(syscall.SIGQUIT)
	<-p.exited
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
