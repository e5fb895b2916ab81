package lease

import (
	"time"

	"github.com/batonlock/baton/driver"
)

// Terms are the options that decide how long a hold lasts.
type Terms struct {
	Life   time.Duration // the lease, or the TTL
	Fixed  bool          // Life is a TTL: the hold is checked, but not renewed
	AtMost time.Duration // unless zero, the deadline is no later than this after the grant
	Grace  time.Duration // the hold ends this long before its deadline
}

// Margin is the part of a lease that the holder does not use. It covers clocks
// that run at different rates, and a timer that fires late.
func Margin(d time.Duration) time.Duration {
	return min(d/4, d/100+20*time.Millisecond)
}

// StoreLife is the life to ask the store for: d, or what remains of the maximum hold if that is
// less. held is the time since the grant.
func (t Terms) StoreLife(d, held time.Duration) time.Duration {
	if t.AtMost > 0 {
		return min(d, max(t.AtMost-held, 0)+Margin(2*t.AtMost))
	}
	return d
}

// Renewal asks for another lease, or for extra if that is longer. held is the time since the
// grant, and left the time to the holder's deadline.
func (t Terms) Renewal(c driver.Claim, extra, held, left time.Duration) driver.Renewal {
	c.MinHold = max(c.MinHold-held, 0)
	if !t.Fixed {
		extra = max(extra, t.Life)
	}
	return driver.Renewal{Claim: c, For: t.StoreLife(extra, held), Left: left}
}

// renewalInterval lets a holder hear of a loss within a third of its lease (and
// of the default lease, which is how long a store pauses after a loss), and ride out
// an outage of half its lease as far as its grace allows.
func renewalInterval(lease, grace time.Duration) time.Duration {
	usable := lease - Margin(lease) - grace
	// 30% of the lease, or sooner so that half a lease of outage, one retry and 2% fit in the usable time.
	d := min(lease/10*3, usable-lease/2-RetryInterval(lease)-lease/50)
	d = max(d, min(lease/10, usable/3), time.Millisecond)
	return min(d, driver.DefaultLease/10*3)
}

// RetryInterval is the time after which an unanswered renewal is sent again.
// The earlier one stays in flight, and whichever is answered counts.
func RetryInterval(lease time.Duration) time.Duration {
	return max(min(lease, driver.DefaultLease)/20, 5*time.Millisecond)
}
