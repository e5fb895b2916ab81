//go:build linux || darwin

package filestore

import (
	"bufio"
	"errors"
	"io/fs"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/batonlock/baton/driver"
)

// A waker is a session's named pipe, to which others write the ids of the claims
// that it should check, one a line. It wakes nobody else, counts against no
// per-user limit, and shows whether its session is alive.
type waker struct {
	path    string
	pipe    *os.File
	closing atomic.Bool
	done    chan struct{}
}

func (d directory) listen(session string, l driver.Listener) (*waker, error) {
	// A pipe with no reader would be swept up, so it gets its name once it is open.
	temp := d.tempPath()
	if err := unix.Mkfifo(temp, 0o600); err != nil {
		return nil, &fs.PathError{Op: "mkfifo", Path: temp, Err: err}
	}
	pipe, err := os.OpenFile(temp, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, errors.Join(err, os.Remove(temp))
	}
	w := &waker{path: d.join(session + pipeSuffix), pipe: pipe, done: make(chan struct{})}
	// Another user may have put some other file under the temporary name.
	if info, statErr := pipe.Stat(); statErr != nil || info.Mode().Type() != fs.ModeNamedPipe {
		err = unsafeFile(temp, errors.New("not a named pipe"))
	} else if err = d.share(pipe); err == nil {
		err = os.Rename(temp, w.path)
	}
	if err != nil {
		return nil, errors.Join(err, pipe.Close(), os.Remove(temp))
	}
	go func() {
		defer close(w.done)
		for lines := bufio.NewReader(pipe); ; {
			id, _, err := lines.ReadLine()
			if err != nil || w.closing.Load() {
				return
			}
			l.Check(string(id))
		}
	}()
	return w, nil
}

func (w *waker) close() error {
	err := unlessMissing(os.Remove(w.path))
	w.closing.Store(true)
	// On macOS, closing a named pipe does not interrupt its reader.
	if _, err := w.pipe.WriteString("\n"); err == nil {
		<-w.done
	}
	return errors.Join(err, w.pipe.Close())
}

// wake never blocks. If the session is stopped and its pipe full, the notice is lost.
func (d directory) wake(session, id string) {
	withPipe(d.join(session+pipeSuffix), func(fd int) { _, _ = unix.Write(fd, []byte(id+"\n")) })
}

func removeDeadPipe(path string) { withPipe(path, func(int) {}) }

// withPipe calls use if the pipe's session is alive, and removes it if not.
func withPipe(path string, use func(fd int)) {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENXIO) {
		_ = os.Remove(path)
	}
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO {
		use(fd)
	}
}
