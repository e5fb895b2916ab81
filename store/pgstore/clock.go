package pgstore

import (
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// serverState estimates the server's clock from below, and says by how much that may be off. rewrite
// is set after a commit that may be visible without being durable: an answer that rests on it
// counts only once the row has been written again.
func (b *backend) serverState() (m serverState, slack time.Duration, rewrite bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	m = b.reading
	m.now = b.estimate(time.Now())
	return m, minSlack + 2*b.roundTrip, !b.unknownOutcomeAt.IsZero() && time.Since(b.unknownOutcomeAt) < driver.DefaultLease
}

// estimate allows for a local clock that runs fast. It needs b.mu.
func (b *backend) estimate(at time.Time) time.Time {
	if b.readAt.IsZero() {
		return time.UnixMicro(0)
	}
	passed := at.Sub(b.readAt)
	return b.reading.now.Add(passed - passed/1000).Truncate(time.Microsecond)
}

// observe takes a reading that has just come. The estimate before it stands if that is closer.
func (b *backend) observe(read serverState, sent time.Time) {
	b.mu.Lock()
	now := time.Now()
	if !b.estimate(sent).After(read.now) {
		read.now = times.Later(read.now, b.estimate(now))
	}
	b.reading, b.readAt, b.roundTrip = read, now, now.Sub(sent)
	b.mu.Unlock()
	if !b.used.Swap(true) {
		go b.runSweeps()
	}
}
