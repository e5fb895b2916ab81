// Package job runs a command that must not outlive a lock.
//
// The command leads its own process group, and its parent is a watchdog: a
// second copy of this program, in a third group, that never gets past this
// package's init. The job is the command and its descendants. Each way in which
// the lock can go has someone to end the job first:
//
//   - The watchdog is told each new deadline, and ends the job before the last
//     one that it heard. That covers a program that is stopped or cut off.
//   - If the program dies, its link to the watchdog closes, and the watchdog
//     kills the job.
//   - If the watchdog dies, the program inherits the job and kills it.
//   - On Linux the kernel covers both at once: it continues a watchdog that is
//     stopped, and kills the process groups that a dead one had found.
//
// The program passes signals to the command, and shares its terminal with it.
package job
