package filestore

import (
	"sync/atomic"

	"golang.org/x/sys/windows"

	"github.com/batonlock/baton/driver"
)

// A bell is a session's named event. It carries no ids, and leaves no file.
type bell struct {
	event   windows.Handle
	closing atomic.Bool
	done    chan struct{}
}

func eventName(session string) *uint16 { return windows.StringToUTF16Ptr(`Global\baton-` + session) }

func (directory) listen(session string, l driver.Listener) (*bell, error) {
	event, err := windows.CreateEvent(nil, 0, 0, eventName(session))
	if err != nil {
		return nil, err
	}
	b := &bell{event: event, done: make(chan struct{})}
	go func() {
		defer close(b.done)
		for {
			if _, err := windows.WaitForSingleObject(event, windows.INFINITE); err != nil || b.closing.Load() {
				return
			}
			l.CheckAll()
		}
	}()
	return b, nil
}

func (b *bell) close() error {
	b.closing.Store(true)
	if windows.SetEvent(b.event) == nil {
		<-b.done
	}
	return windows.CloseHandle(b.event)
}

func (directory) ring(session, _ string) {
	if event, err := windows.OpenEvent(windows.EVENT_MODIFY_STATE, false, eventName(session)); err == nil {
		_ = windows.SetEvent(event)
		_ = windows.CloseHandle(event)
	}
}

func removeDeadBell(string) {}
