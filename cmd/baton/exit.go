//go:build unix

package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/job"
	"github.com/batonlock/baton/internal/resend"
)

// Exit statuses, from sysexits.h and the shell.
const (
	exitBusy        = 1
	exitUsage       = 64
	exitUnavailable = 69
	exitOS          = 71
	exitLost        = 75
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignalBase  = 128
)

// An exit is an error that says how the program ends. Any other error is a
// usage error.
type exit struct {
	status int
	reason error // nil where the status is the command's own

	// interrupted is set if SIGINT ended the work, and groupMissedIt if the
	// rest of baton's process group has yet to hear of it.
	interrupted, groupMissedIt bool
}

func (e *exit) Error() string { return "exit status " + strconv.Itoa(e.status) }

func signalExit(sig syscall.Signal) *exit {
	return &exit{status: exitSignalBase + int(sig), interrupted: sig == syscall.SIGINT}
}

// storeExit classifies an error from the library, other than a busy lock.
func storeExit(err error) error {
	if _, classified := errors.AsType[*exit](err); classified || err == nil {
		return err
	}
	switch {
	case resend.IsOutage(err):
		return &exit{status: exitUnavailable, reason: err}
	case errors.Is(err, baton.ErrLost), errors.Is(err, baton.ErrNotHeld):
		return &exit{status: exitLost, reason: err}
	case errors.Is(err, baton.ErrInvalid):
		text := err.Error()
		cause := strings.LastIndex(text, baton.ErrInvalid.Error())
		err = errors.New(text[:cause] + flagNames.Replace(text[cause:]))
	}
	return &exit{status: exitUsage, reason: err}
}

// flagNames turns the options that the library's errors name into flags.
var flagNames = strings.NewReplacer("TTL(", "--ttl ", "Extend(", "--ttl ", "Lease(", "--lease ", "Grace(", "--grace ",
	"Wait(", "--wait ", "HoldAtLeast(", "--hold-at-least ", "HoldAtMost(", "--hold-at-most ", "Permits(1, ", "--limit ",
	"IfFence(", "--fence ", "Per(", "--once-per ", "Once needs", "--once-per needs", "Label:", "--label:", ")", "")

func exitWith(err error) {
	if err == nil {
		return
	}
	e, ok := errors.AsType[*exit](err)
	if !ok {
		e = &exit{status: exitUsage, reason: err}
	}
	if e.reason != nil {
		say(e.reason.Error())
	}
	if e.interrupted {
		job.Interrupt(e.groupMissedIt)
	}
	os.Exit(e.status)
}

// say writes text to standard error as one line. A reader that has gone does not change the
// exit status. SIGPIPE is caught, not ignored, since a job would inherit that.
func say(text string) {
	brokenPipe := make(chan os.Signal, 1)
	signal.Notify(brokenPipe, syscall.SIGPIPE)
	defer signal.Stop(brokenPipe)
	fmt.Fprintln(os.Stderr, "baton:", printable(strings.ReplaceAll(strings.TrimPrefix(text, "baton: "), "\nbaton: ", "; ")))
}

// printable escapes the control characters in text.
func printable(text string) string {
	var line strings.Builder
	for _, r := range text {
		if strconv.IsGraphic(r) {
			line.WriteRune(r)
		} else {
			line.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return line.String()
}
