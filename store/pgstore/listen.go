package pgstore

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/queue"
	"github.com/batonlock/baton/internal/resend"
)

const (
	// pollEvery is a waiter's pace where no notification will wake it.
	pollEvery = 20 * time.Millisecond
	// idleTimeout is the silence after which a listener sends itself a message, and then gives up.
	idleTimeout = 3 * time.Second
)

func channelOf(session string) string { return "baton_" + session }

// notify wakes other sessions. It has a transaction of its own that waits for no disk, since
// commits that notify take a lock that the whole cluster shares. Heartbeats make up for a failure.
func (b *backend) notify(ctx context.Context, conn *pgx.Conn, notices []queue.Notice) {
	var channels, ids []string
	for _, n := range notices {
		if n.Session != b.id {
			channels, ids = append(channels, channelOf(n.Session)), append(ids, n.ID)
		}
	}
	if len(ids) > 0 {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		_, _ = conn.Exec(ctx, `SELECT set_config('synchronous_commit', 'off', true), pg_notify(channel, id)
			FROM unnest($1::text[], $2::text[]) AS n(channel, id)`, channels, ids)
	}
}

// listen starts to follow the session's notices, unless that is done.
func (b *backend) listen() {
	if b.listening.Load() || b.listening.Swap(true) {
		return
	}
	go b.poll()
	go func() {
		for pause := pollEvery; b.open.Err() == nil; pause = min(2*pause, idleTimeout) {
			// Through a pooler, notifications would reach whichever client has the server's connection next.
			if !b.pooled.Load() && !b.nearlyFull.Load() && b.receiveNotifications() {
				pause = pollEvery
			}
			resend.Sleep(b.open, pause)
		}
	}()
}

// receiveNotifications passes on notifications until its connection fails or the server needs it back, and
// reports whether any came.
func (b *backend) receiveNotifications() (heard bool) {
	ctx, cancel := context.WithTimeout(b.open, callTimeout)
	defer cancel()
	pooled, err := b.pool.Acquire(ctx)
	if err != nil {
		return false
	}
	if b.pooled.Load() { // as the session's first connection has just shown
		pooled.Release()
		return false
	}
	conn := pooled.Hijack()
	defer conn.Close(ctx)
	defer b.notified.Store(false)
	if _, err := conn.Exec(ctx, "LISTEN "+channelOf(b.id)); err != nil {
		return false
	}
	for probe := true; !b.nearlyFull.Load() && !b.pooled.Load(); {
		ctx, cancel := context.WithTimeout(b.open, idleTimeout)
		if probe {
			_, err = conn.Exec(ctx, "SELECT set_config('synchronous_commit', 'off', true), pg_notify($1, '')", channelOf(b.id))
		}
		message, waitErr := conn.WaitForNotification(ctx)
		cancel()
		switch {
		case err != nil || waitErr != nil && (probe || conn.IsClosed()):
			return heard
		case waitErr != nil:
			probe = true
			continue
		case !b.notified.Swap(true):
			b.listener.CheckAll() // for what was missed
		}
		// Any role can send a message, so it only makes the client ask.
		probe, heard = false, true
		b.listener.Check(message.Payload)
	}
	return heard
}

// poll looks for the grants of the session's waiters while no notification would come. It
// writes nothing. On a server that is short of connections, that is left to the heartbeats.
func (b *backend) poll() {
	query := b.store.names.Replace(`SELECT queue FROM {locks} WHERE name = ANY ($1::bytea[])`)
	var known map[string]bool // the holders that the last poll found
	for pause := pollEvery; resend.Sleep(b.open, pause); {
		if pause = pollEvery; b.notified.Load() || b.nearlyFull.Load() {
			pause = driver.Heartbeat / 4
			continue
		}
		names := b.awaited()
		if len(names) == 0 {
			continue
		}
		var queues [][]byte
		if b.use(b.open, func(ctx context.Context, conn *pgx.Conn) (err error) {
			rows, _ := conn.Query(ctx, query, names) // the rows have the error too
			queues, err = pgx.CollectRows(rows, pgx.RowTo[[]byte])
			return err
		}) != nil {
			pause = driver.Heartbeat
		}
		found := map[string]bool{}
		for _, encoded := range queues {
			q, _ := row{queue: encoded}.decode() // the next heartbeat reports the error
			for _, h := range q.Holders {
				if found[h.Claim.ID] = true; h.Session == b.id && !known[h.Claim.ID] {
					b.listener.Check(h.Claim.ID)
				}
			}
		}
		known = found
	}
}

func (b *backend) awaited() (names [][]byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name := range b.waiting {
		names = append(names, []byte(name))
	}
	return names
}
