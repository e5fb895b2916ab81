package baton

import (
	"testing"
	"time"

	"github.com/batonlock/baton/internal/faulty"
)

// A refusal is on its way back when the lock is released and word of that comes.
func TestWordDuringARequestReachesEveryWaitingReader(t *testing.T) {
	for _, inLine := range []int{0, 3} {
		simulate(t, func(r *rig) {
			writer := r.lock(r.rival)
			r.link.Deafen()
			var readers []func() (*Hold, error)
			for range inLine {
				readers = append(readers, r.queue(r.within(time.Hour), Shared()))
			}
			r.link.Set(faulty.DelayReply(10 * ms))
			if inLine == 0 {
				readers = append(readers, r.queue(r.within(time.Hour), Shared()))
			} else {
				r.link.Listener().CheckName(job)
			}
			r.pass(ms)
			r.link.Set(nil)
			r.is(writer.Unlock(r.Context()), nil)
			r.link.Listener().CheckName(job)
			for _, reader := range readers {
				r.granted(reader)
			}
			r.at(10 * ms)
		})
	}
}
