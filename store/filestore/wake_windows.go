package filestore

import (
	"sync/atomic"

	"golang.org/x/sys/windows"

	"github.com/batonlock/baton/driver"
)

// A waker is a session's named event. It carries no ids, and leaves no file.
type waker struct {
	event   windows.Handle
	closing atomic.Bool
	done    chan struct{}
}

func eventName(session string) *uint16 { return windows.StringToUTF16Ptr(`Global\baton-` + session) }

func (directory) listen(session string, l driver.Listener) (*waker, error) {
	event, err := windows.CreateEvent(nil, 0, 0, eventName(session))
	if err != nil {
		return nil, err
	}
	w := &waker{event: event, done: make(chan struct{})}
	go func() {
		defer close(w.done)
		for {
			if _, err := windows.WaitForSingleObject(event, windows.INFINITE); err != nil || w.closing.Load() {
				return
			}
			l.CheckAll()
		}
	}()
	return w, nil
}

func (w *waker) close() error {
	w.closing.Store(true)
	if windows.SetEvent(w.event) == nil {
		<-w.done
	}
	return windows.CloseHandle(w.event)
}

func (directory) wake(session, _ string) {
	if event, err := windows.OpenEvent(windows.EVENT_MODIFY_STATE, false, eventName(session)); err == nil {
		_ = windows.SetEvent(event)
		_ = windows.CloseHandle(event)
	}
}

func removeDeadPipe(string) {}
