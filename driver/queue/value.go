package queue

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/batonlock/baton/driver"
)

// A ValueBackend is a Backend that keeps values. It saves [Tx.Writes] in the same step as the queue.
type ValueBackend interface {
	// Value is that of [driver.ValueKeeper].
	Value(ctx context.Context, k driver.Key) (driver.Value, error)
}

var (
	_ driver.ValueKeeper = (*Session)(nil)
	_ driver.Watcher     = (*Session)(nil)

	errNoValues = fmt.Errorf("%w: it keeps no values", driver.ErrUnsupported)
)

// Value implements [driver.ValueKeeper], if the Backend is a [ValueBackend].
func (s *Session) Value(ctx context.Context, k driver.Key) (driver.Value, error) {
	if values, ok := s.backend.(ValueBackend); ok {
		return values.Value(ctx, k)
	}
	return driver.Value{}, errNoValues
}

// SetValue implements [driver.ValueKeeper], if the Backend is a [ValueBackend].
func (s *Session) SetValue(ctx context.Context, w driver.Write) error {
	if _, ok := s.backend.(ValueBackend); !ok {
		return errNoValues
	}
	return s.update(ctx, Request{w.Holder.Name, func(tx *Tx) Reply { return Reply{Err: tx.SetValue(w)} }}).Err
}

// Watch implements [driver.Watcher], by way of notices. It calls the Backend's Probe first,
// after which that must listen for them.
func (s *Session) Watch(ctx context.Context, k driver.Key) (driver.Watch, error) {
	s.backend.Probe(ctx)
	reply := s.update(ctx, Request{k.Name, func(tx *Tx) Reply {
		tx.Watch(s.id, k)
		return Reply{}
	}})
	return driver.Watch{For: driver.WatchLife / 3 * 2}, reply.Err
}

// SetValue adds w to Writes, if its claim is the exclusive holder.
func (tx *Tx) SetValue(w driver.Write) error {
	defer tx.finish(tx.begin(), "")
	r, err := tx.live(w.Holder.ID)
	if err != nil {
		return err
	} else if r.Claim.Mode != driver.Exclusive {
		return driver.ErrLost
	}
	if tx.Writes = append(tx.Writes, w); w.Announce {
		tx.notifyWatchers(w.Kind)
	}
	return nil
}

// A watch is kept among the queue's sessions, where it sorts last, as this, the kind, a space and
// the session. The first version takes it for a session that has no waiters.
const watchMark = "~"

// Watch has the session sent notices of changes for [driver.WatchLife].
func (tx *Tx) Watch(session string, k driver.Key) {
	defer tx.finish(tx.begin(), "")
	tx.Queue.Name = k.Name
	tx.Queue.sessions.set(watchMark+k.Kind+" "+session, tx.Now.Add(driver.WatchLife))
}

func (q *Queue) watches() []deadline {
	first, _ := q.sessions.find(watchMark)
	return q.sessions.list[first:]
}

// dropSessions keeps only the watches.
func (q *Queue) dropSessions() {
	if watches := q.watches(); len(watches) < len(q.sessions.list) || len(watches) == 0 {
		q.sessions = deadlines{}
		for _, w := range watches {
			q.sessions.set(w.id, w.at)
		}
	}
}

func (tx *Tx) notifyWatchers(kind string) {
	for _, w := range tx.Queue.watches() {
		if session, ok := strings.CutPrefix(w.id, watchMark+kind+" "); ok {
			tx.Notices = append(tx.Notices, Notice{Session: session, ID: driver.Key{Name: tx.Queue.Name, Kind: kind}.ID()})
		}
	}
}

// holdersChanged reports whether a watcher would see a difference.
func holdersChanged(before, after []Record) bool {
	return !slices.EqualFunc(before, after, func(a, b Record) bool {
		return a.Claim.Fence == b.Claim.Fence && a.Claim.Mode == b.Claim.Mode && a.Revoked == b.Revoked && a.Deadline.IsZero() == b.Deadline.IsZero()
	})
}
