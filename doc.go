// Package baton is a distributed lock. The lock passes from its holder to the
// next in line, and a holder is told before anyone else can have it.
//
// A [Client] takes locks in one store: Redis, a quorum of Redis servers,
// PostgreSQL, ZooKeeper, or the files or memory of one host. See package store.
//
//	locks := baton.New(s)
//	defer locks.Close()
//
//	err := locks.Do(ctx, "stock:42", func(ctx context.Context, h *baton.Hold) error {
//		return db.Decrement(ctx, 42, h.Fence())
//	})
//
// A name is any UTF-8 text of 1 to 1,024 bytes. Waiters are served first come,
// first served. A hold is renewed in the background until it is unlocked.
//
// # Ways to hold a lock
//
//   - [Client.Do] runs a function under the lock. [Client.Lock] and
//     [Client.TryLock] return a [Hold] instead.
//   - [Shared] and [Permits] make it a read lock or a semaphore.
//   - [Wait] bounds the wait; [Lease], [TTL], [HoldAtLeast], [HoldAtMost] and
//     [Grace] bound the hold.
//   - [Hold.Token] lets another process [Client.Unlock] or [Client.Resume] it.
//   - [Reentrant], [Hold.Downgrade], [Client.LockAll] and [Client.Lead] build on
//     these.
//   - [Hold.SetValue] keeps a value beside the lock. [When], [Client.Once] and
//     [Client.Arrive] wait for a condition, run a job once, and count arrivals.
//   - [Client.Inspect], [Client.Watch], [Client.List] and
//     [Client.ForceUnlock] are for operators.
//
// # The caller's duties
//
//  1. Do the work under the hold's context, and stop when it ends. Its cause is
//     then [ErrLost] or [ErrClosed].
//  2. Unlock when the work has stopped, also after a loss. [Client.Do] does so.
//  3. Where a paused process must do no harm, send [Hold.Fence] with each write
//     and have the resource refuse a fence lower than one it has seen.
package baton
