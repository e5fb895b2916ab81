// Package queue is the rule for who may hold a lock, for the authors of stores.
// Programs that only take locks do not need it.
//
// # The state machine
//
// A [Queue] is all that is kept for one name, and the methods of [Tx] are the
// steps that change it. They do no I/O, read no clock and start no goroutine.
//
//   - A claim holds when it fits with every holder and nobody waits ahead of it.
//   - A holder stays until its deadline and its minimum hold have both passed.
//   - One session's waiters share a deadline, [driver.WaiterLife] after the last
//     request of any of them.
//   - A waiter is granted in the step that makes room for it. It keeps its
//     waiter's deadline until its own Acquire confirms the grant, so any number
//     of dead waiters delay the living by one such deadline.
//   - Nothing happens between steps. Each first drops what has lapsed.
//
// # A store
//
// [NewSession] makes a [driver.Session] from a [Backend], which only has to
// update one row atomically. For each [Request] it
//
//  1. locks the row of the request's name, or notes its version;
//  2. decodes the Queue, which is the zero Queue if there is no row;
//  3. reads the store's clock, and only now, since it may have waited for the row,
//     or else estimates it from below and sets [Reply.Lag];
//  4. calls [Request.Apply];
//  5. saves the Queue and any [Tx.Writes], or deletes the row if [Queue.Expiry] has come;
//  6. once that is committed, delivers [Tx.Notices] and returns the [Reply].
//
// It may serve many requests, on one name or on several, in one transaction,
// and it may start again from the first step as often as it likes. It should
// also delete the rows that nobody comes back to, some time after their expiry.
// Any session that is open can do that.
//
// The store may be across a network. Its clock need not agree with the client's,
// but must not run faster. A reply may be lost, and a request may be applied
// after its call has failed, though no more than [TombstoneLife] after.
package queue
