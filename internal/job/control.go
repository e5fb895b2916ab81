//go:build unix

package job

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// endSignals end a process that does not handle them.
var endSignals = []syscall.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
	syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM,
}

// Notify relays to c the signals that ask a process to end. Those that the
// process was started ignoring stay ignored, for the command too.
func Notify(c chan<- os.Signal) {
	for _, sig := range endSignals {
		if !signal.Ignored(sig) {
			signal.Notify(c, sig)
		}
	}
}

// control makes the program's process group and the command's look like one job
// to the user's shell: they stop and continue together, and the terminal goes
// to whichever needs it.
type control struct {
	link    link
	tty     terminal
	signals chan os.Signal
	pid     int // of the command, once it has started

	eager    bool // the command gets the terminal before it asks
	lent     bool // the command has the terminal, unless the shell took it
	stopping bool // the program was told to stop, and waits for the command to
	resumes  int64
}

func (c *control) listen() {
	signal.Notify(c.signals, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGCONT, syscall.SIGWINCH)
}

func (c *control) inForeground() bool { return c.tty.owner() == ownGroup() }

func (c *control) commandInForeground() bool { return c.pid != 0 && c.tty.owner() == c.pid }

func (c *control) lend(lent bool) {
	group := ownGroup()
	if lent {
		group = c.pid
	}
	c.tty.give(group)
	c.lent = lent
	c.listen()
}

func (c *control) pass(sig syscall.Signal) {
	if sig == syscall.SIGCONT {
		c.resumes++
		c.stopping = false
	}
	c.link.send(message{Kind: orderSignal, Value: int64(sig)})
}

// signalled acts on a signal that the program received.
func (c *control) signalled(sig syscall.Signal) {
	wantsTerminal := sig == syscall.SIGTTIN || sig == syscall.SIGTTOU
	switch {
	case wantsTerminal && (c.commandInForeground() || c.inForeground()):
		// Another member of this group, such as a pager, was stopped for it.
		c.eager = false
		c.lend(false)
		_ = syscall.Kill(0, syscall.SIGCONT)
	case wantsTerminal || sig == syscall.SIGTSTP:
		if underJobControl() {
			c.stopping = true
			c.pass(syscall.SIGTSTP)
		}
	case sig == syscall.SIGCONT:
		c.lent = c.commandInForeground()
		if c.eager && c.inForeground() {
			c.lend(true)
		}
		c.pass(sig)
	default:
		c.pass(sig)
	}
}

// stopped acts on a stop of the command. The program follows it with SIGSTOP,
// since Go cannot restore the default action of the other stop signals.
func (c *control) stopped(report message) {
	sig := syscall.Signal(report.Value)
	wantsTerminal := sig == syscall.SIGTTIN || sig == syscall.SIGTTOU
	switch {
	case report.Resumes != c.resumes: // it has been continued since
	case wantsTerminal && (c.inForeground() || c.commandInForeground()):
		c.lend(true)
		c.pass(syscall.SIGCONT)
	case c.stopping:
		_ = syscall.Kill(syscall.Getpid(), syscall.SIGSTOP)
	case !wantsTerminal && !c.commandInForeground():
		// Not the terminal's doing. Whoever stopped it will continue it.
	case underJobControl():
		// The terminal would have stopped the whole group.
		_ = syscall.Kill(0, syscall.SIGSTOP)
	case sig == syscall.SIGTSTP:
		c.pass(syscall.SIGCONT)
	}
}

// Interrupt ends the program by SIGINT if it is in the foreground of a terminal,
// because a shell abandons a loop or a script only for a child that died so.
// With group set, the rest of the program's group gets the signal too.
func Interrupt(group bool) {
	session, _ := unix.Getsid(0)
	target := syscall.Getpid()
	if openTerminal().owner() != ownGroup() || session == target || signal.Ignored(syscall.SIGINT) {
		return
	}
	if group {
		target = 0
	}
	signal.Reset(syscall.SIGINT)
	_ = syscall.Kill(target, syscall.SIGINT)
	time.Sleep(time.Second) // another thread may be the one to take the signal
}
