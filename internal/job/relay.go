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

// A witness is an idle shell that dies of any signal that ends a process. When it
// does, the sender was signalling every process in reach, the job's among them.
// The watchdog cannot be its own witness: pidof and killall take it for the
// program, and spare the job.
type witness struct {
	pid   int // zero if there is none
	input int // it exits when this is closed, as at the watchdog's death
}

// startWitness returns no witness on a host with no shell.
func startWitness() witness {
	var ends [2]int
	if syscall.Pipe(ends[:]) != nil {
		return witness{}
	}
	defer func() { _ = syscall.Close(ends[0]) }()
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	pid, err := syscall.ForkExec("/bin/sh", []string{"sh", "-c", "read line", "lock-witness"},
		&syscall.ProcAttr{Files: []uintptr{uintptr(ends[0])}})
	if err != nil {
		_ = syscall.Close(ends[1])
		return witness{}
	}
	forbidCoreDump(pid)
	return witness{pid: pid, input: ends[1]}
}

// forget follows the reaping of the witness.
func (w *witness) forget() {
	_ = syscall.Close(w.input)
	w.pid = 0
}

func (w *witness) stop() {
	if w.pid != 0 {
		killChild(w.pid)
		w.forget()
	}
}

// A relay decides which of the program's signals the job has yet to get. Many
// programs take a second TERM as an order to skip their clean-up.
type relay struct {
	queue      []heldSignal
	broadcasts map[syscall.Signal]instant // when the witness died of each
}

type heldSignal struct {
	signal   syscall.Signal
	received instant
	due      instant
}

// add queues a signal that the program got at t. With a witness, one that ends a
// process is held to see whether it is a broadcast. Others keep their turn.
func (r *relay) add(sig syscall.Signal, t instant, witnessed bool) {
	held := heldSignal{signal: sig, received: t, due: t}
	if witnessed && slices.Contains(endSignals, sig) {
		held.due = t.add(broadcastSpan)
	}
	r.queue = append(r.queue, held)
}

// noteBroadcast says that the witness died of sig at t.
func (r *relay) noteBroadcast(sig syscall.Signal, t instant) {
	if r.broadcasts == nil {
		r.broadcasts = map[syscall.Signal]instant{}
	}
	r.broadcasts[sig] = t
}

// settle calls each for the signals that are decided by t, in order, and returns
// when to call it again.
func (r *relay) settle(t instant, each func(sig syscall.Signal, broadcast bool)) instant {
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
