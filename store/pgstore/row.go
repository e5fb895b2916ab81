package pgstore

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/queue"
)

const (
	formatVersion = 1
	// checkedFor is how much longer a hold stays in the way when a transaction is found to have checked it.
	checkedFor = 50 * time.Millisecond
)

// A row is what the table has for a name, or is taken to have. The zero row is a free lock.
type row struct {
	counter int64
	queue   []byte
}

func (r row) decode() (q queue.Queue, err error) {
	if len(r.queue) == 0 {
		return q, nil
	}
	if r.queue[0] != formatVersion {
		return q, fmt.Errorf("%w: a lock has format version %d, and this baton knows only %d: upgrade it", driver.ErrUnsafe, r.queue[0], formatVersion)
	}
	if err := q.UnmarshalBinary(r.queue[1:]); err != nil {
		return q, fmt.Errorf("%w: %w: delete the lock's row", driver.ErrUnsafe, err)
	}
	return q, nil
}

// A serverState is what the session knows of the server when it works out a change.
type serverState struct {
	now     time.Time // no later than the server's clock
	changed time.Time // when a failover or a restore was first seen
	swept   int64
}

// first is the least number that may be drawn. Following the clock keeps fences rising where
// a failover has lost the counters.
func (m *serverState) first() int64 { return max(m.now.UnixMicro(), m.swept+1) }

// pause lets a hold run out that the server may have forgotten. It probably had the claim's terms.
func (m *serverState) pause(c *driver.Claim) time.Duration {
	return min(max(c.Life, c.MinHold, driver.DefaultLease), driver.MaxPause) - max(m.now.Sub(m.changed), 0)
}

// A change is the requests of one batch on one name, and what they make of its row.
type change struct {
	name     string
	requests []*request
	before   row
	checked  bool // a transaction keeps its holders from leaving

	// Set by plan.
	after   row // with no queue if nothing changes
	expiry  time.Time
	fences  []byte // of the holders, as an SQL array
	ending  bool   // a hold ends, or becomes shared
	notices []queue.Notice
	writes  []driver.Write
	own     claims
}

// claims says whether a session has any in a queue.
type claims struct{ holds, waits bool }

// plan applies the requests to c.before, and sets their replies. It does no I/O. With rewrite,
// a row that stays the same is saved too.
func (c *change) plan(m *serverState, session string, rewrite bool) error {
	q, err := c.before.decode()
	if err != nil {
		return err
	}
	// A transaction has checked the row, so its holders stay for checkedFor more. One whose minimum
	// hold has yet to start is left alone, since a NotBefore would stand in for that.
	for i := 0; c.checked && i < len(q.Holders); i++ {
		if h := &q.Holders[i]; h.NotBefore.Before(m.now.Add(checkedFor)) && (h.Claim.MinHold == 0 || !h.NotBefore.IsZero()) {
			h.NotBefore = m.now.Add(checkedFor)
		}
	}
	holders, counter := slices.Clone(q.Holders), max(c.before.counter, m.first()-1)
	tx := queue.Tx{
		Queue: &q, Now: m.now, Next: func() int64 { counter++; return counter },
		Pause: m.pause, PauseReason: "PostgreSQL has just failed over, or was restored",
	}
	for _, r := range c.requests {
		r.reply = r.Apply(&tx)
	}

	c.notices, c.writes, c.expiry, c.own = tx.Notices, tx.Writes, q.Expiry(), claims{waits: q.Waits(session)}
	c.fences = append(c.fences[:0], '{')
	for i, h := range q.Holders {
		if c.own.holds = c.own.holds || h.Session == session; i > 0 {
			c.fences = append(c.fences, ',')
		}
		c.fences = strconv.AppendInt(c.fences, h.Claim.Fence, 10)
	}
	c.fences = append(c.fences, '}')
	// Holders keep their order, and new ones come last.
	c.ending = len(q.Holders) < len(holders) || !slices.EqualFunc(holders, q.Holders[:len(holders)], func(a, b queue.Record) bool {
		return a.Claim.Fence == b.Claim.Fence && a.Claim.Mode == b.Claim.Mode
	})

	encoded := []byte{}
	if c.expiry.After(m.now) {
		encoded, _ = q.AppendBinary([]byte{formatVersion}) // it never fails
	} else {
		c.expiry = m.now
	}
	if c.after = (row{counter: c.before.counter}); !bytes.Equal(encoded, c.before.queue) || len(c.writes) > 0 || rewrite && c.before.counter != 0 {
		c.after = row{tx.Next(), encoded}
	}
	return nil
}

func (c *change) fail(err error) {
	for _, r := range c.requests {
		r.reply = queue.Reply{Err: err}
	}
}
