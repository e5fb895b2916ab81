package filestore

import (
	"io/fs"
	"os"
	"sync"
	"time"
)

// A lockWait is a goroutine that waits in the kernel for a file's lock. The kernel
// wakes one such waiter at a time, where polling would cost hundreds of processes
// their CPU and starve some. The wait cannot be called off, so all callers in the
// process share one, and it lets go of a lock that nobody wants any more.
type lockWait struct {
	path   string
	info   fs.FileInfo
	locked chan *os.File // hands the lock to one caller
	over   chan struct{}
	err    error // set before over is closed

	mu     sync.Mutex
	header [headerSize]byte // as last seen
	active time.Time        // when the lock's holders last showed a sign of work
}

var lockWaits = struct {
	sync.Mutex
	byPath map[string]*lockWait
}{byPath: map[string]*lockWait{}}

// joinLockWait takes over f.
func joinLockWait(f *os.File, opened fs.FileInfo) *lockWait {
	lockWaits.Lock()
	defer lockWaits.Unlock()
	if w := lockWaits.byPath[f.Name()]; w != nil && os.SameFile(w.info, opened) {
		_ = f.Close()
		return w
	}
	w := &lockWait{path: f.Name(), info: opened, locked: make(chan *os.File), over: make(chan struct{}), active: time.Now()}
	_, _ = f.ReadAt(w.header[:], 0)
	lockWaits.byPath[w.path] = w
	go w.run(f)
	return w
}

func (w *lockWait) run(f *os.File) {
	defer close(w.over)
	w.err = lockFile(f)
	lockWaits.Lock()
	if lockWaits.byPath[w.path] == w {
		delete(lockWaits.byPath, w.path)
	}
	lockWaits.Unlock()
	if w.err == nil {
		select {
		case w.locked <- f:
			return
		default:
		}
	}
	unlockAndClose(f)
}

// idle returns for how long the lock's holders have shown no sign of work. That
// tells a process that is stopped from a long queue, a slow disk or a busy CPU.
func (w *lockWait) idle() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	var header [headerSize]byte
	var free bool // the waiter that the kernel has woken is still waiting for a CPU
	if f, err := openNoFollow(w.path, false); err == nil {
		_, _ = f.ReadAt(header[:], 0)
		free, _ = tryLockFile(f)
		unlockAndClose(f)
	}
	if free || header != w.header || !holderIsAsleep(w.info) {
		w.header, w.active = header, time.Now()
	}
	return time.Since(w.active)
}
