package job

import (
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// executable stays valid if the binary is replaced, and gives the watchdog a
// process name that a kill by the program's name does not match.
func executable() (string, error) { return "/proc/self/exe", nil }

// adoptOrphans makes this process the parent of descendants that lose theirs.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// ownChildren returns this process's children.
func ownChildren() []int {
	var info unix.Siginfo
	if unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == unix.ECHILD {
		return nil // the usual case, and much the quicker
	}
	pids, _ := children(os.Getpid())
	return pids
}

// children returns a process's children, and how many threads it has.
func children(parent int) (pids []int, threads int) {
	dir := "/proc/" + strconv.Itoa(parent) + "/task/"
	tasks, _ := os.ReadDir(dir) // it may have ended
	for _, task := range tasks {
		list, _ := os.ReadFile(dir + task.Name() + "/children")
		for child := range strings.FieldsSeq(string(list)) {
			pid, _ := strconv.Atoi(child)
			pids = append(pids, pid)
		}
	}
	return pids, len(tasks)
}

// addDescendants adds whole groups where it can, since a signal to a group also
// reaches a child that is just being forked.
func (s search) addDescendants(found *processes) {
	ownSession, _ := unix.Getsid(0)
	for pids := ownChildren(); len(pids) > 0; {
		pid := pids[0]
		pids = pids[1:]
		group, err := unix.Getpgid(pid)
		if err != nil || slices.Contains(s.spared, pid) {
			continue
		}
		if session, err := unix.Getsid(pid); err == nil && session != ownSession && unix.Kill(pid, 0) == unix.EPERM {
			continue // another user's daemon: to wait for it would keep the lock for ever
		}
		if group == s.programGroup || group == ownGroup() || group <= 1 {
			found.add(target(pid))
		} else {
			found.add(groupOf(group))
		}
		more, threads := children(pid)
		pids = append(pids, more...)
		found.threads += threads
	}
}

// killAtExit has the kernel kill t when this process ends, however it ends, and
// returns a function that calls it off. The two ends of a pipe ask for SIGKILL to
// be sent to t in place of SIGIO, and whichever is closed first sets off the other.
func killAtExit(t target) (cancel func()) {
	var ends [2]int
	if unix.Pipe2(ends[:], unix.O_CLOEXEC) != nil {
		return func() {}
	}
	control := func(command, value int) {
		for _, fd := range ends {
			_, _ = unix.FcntlInt(uintptr(fd), command, value) // fails only if t has gone
		}
	}
	control(unix.F_SETOWN, int(t))
	control(unix.F_SETSIG, int(unix.SIGKILL))
	control(unix.F_SETFL, unix.O_ASYNC)
	return func() {
		control(unix.F_SETFL, 0)
		_, _ = unix.Close(ends[0]), unix.Close(ends[1])
	}
}

// An alarm has the kernel send this process SIGCONT, in case it is stopped.
type alarm int32

// newAlarm returns an alarm that does nothing if the kernel has no timer to give.
func newAlarm() alarm {
	signal.Notify(make(chan os.Signal, 1), unix.SIGCONT) // a timer whose signal is ignored may rest
	// This is struct sigevent. A notify of zero is SIGEV_SIGNAL.
	event := struct {
		value         uintptr
		signo, notify int32
		_             [64]byte
	}{signo: int32(unix.SIGCONT)}
	timer := alarm(-1)
	_, _, _ = unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&timer)))
	return timer
}

// set makes it go off at first, and at every interval from then on.
func (a alarm) set(first instant, interval time.Duration) {
	times := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(max(first.until(), interval))), Interval: unix.NsecToTimespec(int64(interval))}
	_, _, _ = unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(a), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0)
}

// forbidCoreDump keeps SIGQUIT from leaving a core file of pid.
func forbidCoreDump(pid int) { _ = unix.Prlimit(pid, unix.RLIMIT_CORE, &unix.Rlimit{}, nil) }
