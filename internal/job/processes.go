//go:build unix

package job

import (
	"errors"
	"slices"
	"syscall"
)

// A target is a process, or if negative a process group, as kill(2) takes them.
type target int

func groupOf(leader int) target { return target(-leader) }

// signal ignores errors: a target that stays is found again.
func (t target) signal(sig syscall.Signal) { _ = syscall.Kill(int(t), sig) }

func groupExists(group int) bool {
	return !errors.Is(syscall.Kill(-group, 0), syscall.ESRCH)
}

// A search says how to tell the job among this process's descendants.
type search struct {
	command int   // its pid, or 0 if that is not known
	spared  []int // children that are no part of the job
	// programGroup is never signalled as a whole, even if the job has joined it.
	programGroup int
}

// The processes of a job are what a search found.
type processes struct {
	targets []target
	threads int // how many the search had to look at
}

func (p *processes) add(t target) {
	if !slices.Contains(p.targets, t) {
		p.targets = append(p.targets, t)
	}
}

func (p processes) signal(sig syscall.Signal) {
	for _, t := range p.targets {
		t.signal(sig)
	}
}

// find returns what is left of the job. It may miss a process whose parent is
// just dying, but then finds that parent, so long as the caller reaps no child
// meanwhile. So the job has gone once it finds nothing.
func (s search) find() (found processes) {
	if s.command != 0 && groupExists(s.command) {
		found.add(groupOf(s.command))
	}
	s.addDescendants(&found)
	return found
}

// reap reports each child that has ended or stopped since the last call.
func reap(report func(pid int, status syscall.WaitStatus)) {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		if pid <= 0 {
			return
		}
		report(pid, status)
	}
}

// killChild kills a child that has not been reaped, and reaps it.
func killChild(pid int) {
	target(pid).signal(syscall.SIGKILL)
	for {
		if _, err := syscall.Wait4(pid, nil, 0, nil); !errors.Is(err, syscall.EINTR) {
			return
		}
	}
}
