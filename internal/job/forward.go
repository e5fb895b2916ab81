//go:build unix

package job

import (
	"slices"
	"syscall"
	"time"
)

// broadcastSpan is how long a service manager may take to signal every process
// of a unit.
const broadcastSpan = 200 * time.Millisecond

// A canary is an idle shell that dies of any signal that ends a process. When it
// does, the sender was signalling every process in reach, the job's among them.
// The watchdog cannot be its own canary: pidof and killall take it for the
// program, and spare the job.
type canary struct {
	pid   int // zero if there is none
	input int // it exits when this is closed, as at the watchdog's death
}

// startCanary returns no canary on a host with no shell.
func startCanary() canary {
	var ends [2]int
	if syscall.Pipe(ends[:]) != nil {
		return canary{}
	}
	defer func() { _ = syscall.Close(ends[0]) }()
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	pid, err := syscall.ForkExec("/bin/sh", []string{"sh", "-c", "read line", "lock-canary"},
		&syscall.ProcAttr{Files: []uintptr{uintptr(ends[0])}})
	if err != nil {
		_ = syscall.Close(ends[1])
		return canary{}
	}
	forbidCoreDump(pid)
	return canary{pid: pid, input: ends[1]}
}

// forget follows the reaping of the canary.
func (w *canary) forget() {
	_ = syscall.Close(w.input)
	w.pid = 0
}

func (w *canary) stop() {
	if w.pid != 0 {
		killChild(w.pid)
		w.forget()
	}
}

// A signalForwarder decides which of the program's signals the job has yet to get. Many
// programs take a second TERM as an order to skip their clean-up.
type signalForwarder struct {
	queue      []heldSignal
	broadcasts map[syscall.Signal]instant // when the canary died of each
}

type heldSignal struct {
	signal   syscall.Signal
	received instant
	due      instant
}

// add queues a signal that the program got at t. With a canary, one that ends a
// process is held to see whether it is a broadcast. Others keep their turn.
func (r *signalForwarder) add(sig syscall.Signal, t instant, hasCanary bool) {
	held := heldSignal{signal: sig, received: t, due: t}
	if hasCanary && slices.Contains(endSignals, sig) {
		held.due = t.add(broadcastSpan)
	}
	r.queue = append(r.queue, held)
}

// noteBroadcast says that the canary died of sig at t.
func (r *signalForwarder) noteBroadcast(sig syscall.Signal, t instant) {
	if r.broadcasts == nil {
		r.broadcasts = map[syscall.Signal]instant{}
	}
	r.broadcasts[sig] = t
}

// settle calls each for the signals that are decided by t, in order, and returns
// when to call it again.
func (r *signalForwarder) settle(t instant, each func(sig syscall.Signal, broadcast bool)) instant {
	for ; len(r.queue) > 0; r.queue = r.queue[1:] {
		held := r.queue[0]
		at, seen := r.broadcasts[held.signal]
		broadcast := seen && at >= held.received.add(-broadcastSpan)
		if !broadcast && t < held.due {
			return held.due
		}
		delete(r.broadcasts, held.signal)
		each(held.signal, broadcast)
	}
	return never
}
