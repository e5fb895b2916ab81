//go:build unix

package job

import (
	"encoding/binary"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

type kind int64

// Orders to the watchdog.
const (
	orderStart    kind = iota // Value is the grace; the command's words follow
	orderDeadline             // Value is an instant
	orderEnd                  // the lock is ending; Value is its last deadline
	orderSignal               // Value is the signal
)

// Reports from the watchdog.
const (
	reportStarted kind = iota // Value is the pid
	reportFailed              // Value is the errno
	reportTooLate             // the lock was ending, so the command was not started
	reportStopped             // Value is the signal
	reportDone                // Value is the wait status; nothing is left running
)

// A message is an order or a report.
type message struct {
	Kind  kind
	Value int64
	// Deadline and Foreground complete orderStart.
	Deadline   instant
	Foreground bool
	// Resumes counts the SIGCONT orders obeyed before a reportStopped.
	Resumes int64
	// These complete reportDone, as in Result.
	Forwarded           int64
	Cut, EndedLeftovers bool
}

// A link is one end of the socket between the program and its watchdog.
type link struct{ *os.File }

// send reports whether the peer was there. Few callers ask, since a peer that
// has gone also shows as the end of messages.
func (l link) send(m message) bool {
	return binary.Write(l, binary.NativeEndian, m) == nil
}

func (l link) receive() (m message, err error) {
	err = binary.Read(l, binary.NativeEndian, &m)
	return m, err
}

// messages yields what the peer sends, and is closed when the peer has gone.
func (l link) messages() <-chan message {
	out := make(chan message, 8)
	go func() {
		defer close(out)
		for {
			m, err := l.receive()
			if err != nil {
				return
			}
			out <- m
		}
	}()
	return out
}

// sendWords sends strings that hold no NUL.
func (l link) sendWords(words []string) {
	text := strings.Join(words, "\x00")
	_, _ = l.Write(append(binary.NativeEndian.AppendUint32(nil, uint32(len(text))), text...))
}

func (l link) receiveWords() ([]string, error) {
	var size uint32
	if err := binary.Read(l, binary.NativeEndian, &size); err != nil {
		return nil, err
	}
	text := make([]byte, size)
	_, err := io.ReadFull(l, text)
	return strings.Split(string(text), "\x00"), err
}

// An instant is a reading of the host's monotonic clock. Unlike a duration, it
// means the same however late it is delivered.
type instant int64

func now() instant {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts) // fails only for an unknown clock
	return instant(ts.Nano())
}

// instantOf errs on the early side if the process is paused while it runs.
func instantOf(t time.Time) instant {
	base := now()
	return base.add(time.Until(t))
}

func (i instant) add(d time.Duration) instant { return i + instant(d) }

func (i instant) until() time.Duration { return time.Duration(i - now()) }
