package pgstore

import (
	"time"
)

type rowEntry struct {
	row
	expiry time.Time
}

func (b *backend) cachedRow(name string) row {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.rows[name].row
}

// cacheRow keeps a row that the session is likely to change again.
func (b *backend) cacheRow(c *change) {
	latest := c.after
	if latest.queue == nil {
		latest = c.before
	}
	b.mu.Lock()
	if b.rows[c.name].counter <= latest.counter || c.after.queue == nil { // or else another batch was later
		b.uncacheRow(c.name)
		if c.own.holds || c.own.waits {
			b.rows[c.name] = rowEntry{latest, c.expiry}
		}
		if c.own.waits {
			b.waiting[c.name] = true
		}
	}
	b.mu.Unlock()
	if c.own.waits {
		b.listen()
	}
}

// uncacheRow needs b.mu.
func (b *backend) uncacheRow(name string) {
	delete(b.rows, name)
	delete(b.waiting, name)
}
