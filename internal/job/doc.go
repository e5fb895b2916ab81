// Package job runs a command that must not outlive a lock.
//
// The command leads its own process group, and its parent is a watchdog: a
// second copy of this program, in a third group, that never gets past this
// package's init. The watchdog is told each new deadline, ends the group before
// the last one that it heard, and kills the group as soon as its link to the
// program closes. So the command is covered from its first instruction, whether
// the program is killed or merely stopped.
//
// The program passes signals to the command, and shares its terminal with it.
package job
