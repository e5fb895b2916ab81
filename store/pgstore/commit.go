package pgstore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/queue"
	"github.com/batonlock/baton/internal/groupcommit"
)

// A batch is saved optimistically: the session works out each row from what it last saw, and
// one call saves those that had not changed, and returns the others. So an uncontended request
// takes one round trip, and no row stays locked while the client thinks. A name that is still
// unsaved after optimisticCalls is locked, so that no client starves.
const (
	optimisticCalls = 2
	maxCalls        = 8
	// minSlack is how far the estimate of the server's clock may lag, beyond a round trip.
	minSlack = 20 * time.Millisecond
)

// The outcomes of the function in schema.sql.
const (
	returned = iota
	saved
	prevented
)

// A request is a queue.Request on its way.
type request struct {
	queue.Request
	reply queue.Reply
}

// commit sets the reply of each request. A caller that gives up costs the session a connection,
// so the server gets a moment more.
func (b *backend) commit(caller context.Context, requests []*request) {
	ctx, cancel := context.WithCancel(b.open)
	defer cancel()
	defer context.AfterFunc(caller, func() { time.AfterFunc(groupcommit.Linger, cancel) })()

	byName := map[string]*change{}
	for _, r := range requests {
		if byName[r.Name] == nil {
			byName[r.Name] = &change{name: r.Name, before: b.cachedRow(r.Name)}
		}
		byName[r.Name].requests = append(byName[r.Name].requests, r)
	}
	t := transaction{backend: b}
	for _, name := range slices.Sorted(maps.Keys(byName)) { // so that two batches cannot deadlock
		t.pending = append(t.pending, byName[name])
	}
	err := b.withConn(ctx, func(conn *pgx.Conn) error {
		err := t.run(ctx, conn)
		if isNotInstalled(err) {
			if err = b.store.install(ctx, conn); err == nil {
				err = t.run(ctx, conn)
			}
		}
		if !conn.IsClosed() && conn.PgConn().TxStatus() == 'I' {
			b.notify(ctx, conn, t.notices)
		}
		return err
	})
	if ctx.Err() != nil && caller.Err() != nil && err != nil {
		err = driver.Unavailable(caller.Err())
	}
	if errors.Is(err, driver.ErrUnavailable) && !errors.Is(err, driver.ErrNotSent) {
		b.noteUnknownOutcome()
	}
	for _, c := range append(t.pending, t.uncommitted...) {
		c.fail(err)
	}
	for _, n := range t.notices {
		if n.Session == b.id {
			b.listener.Check(n.ID)
		}
	}
}

// A transaction takes one batch through its calls.
type transaction struct {
	*backend
	pending     []*change
	uncommitted []*change
	notices     []queue.Notice // of those that are committed
}

// run returns nil once no change is pending or uncommitted.
func (t *transaction) run(ctx context.Context, conn *pgx.Conn) error {
	t.pending, t.uncommitted = append(t.uncommitted, t.pending...), nil
	for n, open := 0, false; len(t.pending) > 0 || open; n++ {
		if n == maxCalls {
			return errContended
		}
		var err error
		locking := n >= optimisticCalls
		if len(t.pending) > 0 {
			err = t.call(ctx, conn, !open, locking, n)
			open = locking
		} else {
			err, open = t.send(ctx, conn, false, true, func(*pgx.Batch) {}), false
		}
		if err != nil {
			return err
		}
		if !open {
			for _, c := range t.uncommitted {
				t.cacheRow(c)
				t.notices = append(t.notices, c.notices...)
			}
			t.uncommitted = nil
		}
	}
	return nil
}

// call tries to save the pending changes, and keeps those pending that need another try.
func (t *transaction) call(ctx context.Context, conn *pgx.Conn, begin, locking bool, n int) error {
	m, slack, rewrite := t.serverState()
	var names, queues [][]byte
	var expected, counters, expiries []int64
	var fences []string
	var ending []bool
	t.pending = slices.DeleteFunc(t.pending, func(c *change) bool {
		if err := c.plan(&m, t.id, rewrite); err != nil {
			c.fail(err)
			return true
		}
		names, queues, fences, ending = append(names, []byte(c.name)), append(queues, c.after.queue), append(fences, string(c.fences)), append(ending, c.ending)
		expected, counters, expiries = append(expected, c.before.counter), append(counters, c.after.counter), append(expiries, c.expiry.UnixMicro())
		return false
	})

	var clock, changed, swept int64
	var outcomes []int64
	sent := time.Now()
	err := t.send(ctx, conn, begin, !locking, func(batch *pgx.Batch) {
		if len(t.pending) > 0 {
			batch.Queue(t.saveSQL, m.now.UnixMicro(), (slack << n).Microseconds(), m.first(), m.changed.UnixMicro(), locking,
				names, expected, counters, expiries, fences, queues, ending,
			).QueryRow(func(r pgx.Row) error { return r.Scan(&clock, &changed, &swept, &outcomes, &counters, &queues) })
		}
		for _, c := range t.pending {
			t.queueWrites(batch, c)
		}
	})
	if err != nil || len(t.pending) == 0 {
		return err
	}
	read := serverState{time.UnixMicro(clock), time.UnixMicro(changed), swept}
	t.observe(read, sent)

	changes := t.pending
	t.pending = nil
	for i, c := range changes {
		lag := read.now.Sub(m.now)
		switch {
		case outcomes[i] == prevented && c.checked:
			c.fail(errChecked)
			continue
		case outcomes[i] == prevented:
			c.checked, t.pending = true, append(t.pending, c)
			continue
		case outcomes[i] == returned:
			// The row is as it was at that time. If that leaves it as it is, there is nothing to save.
			c.before, c.checked, lag = row{counters[i], queues[i]}, false, 0
			if err := c.plan(&read, t.id, rewrite); err != nil || c.after.queue != nil {
				t.pending = append(t.pending, c)
				continue
			}
		}
		for _, r := range c.requests {
			r.reply.Lag = lag
		}
		t.uncommitted = append(t.uncommitted, c)
	}
	return nil
}
