// Package memstore keeps locks in the memory of one process. It is made for
// unit tests: it behaves like every other store, starts no goroutine, and
// follows the fake clock of testing/synctest. Clients that share a Store act
// like separate processes.
package memstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"iter"
	"maps"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/queue"
)

// A Store is an empty set of locks, made by [New].
type Store struct {
	mu        sync.Mutex
	queues    map[string]*queue.Queue
	values    map[driver.Key]value
	listeners map[string]driver.Listener // by session
	sweeping  bool                       // a sweep is due within sweepEvery
	sweeper   *time.Timer
	// tx serves every step, and its Queue is a spare one between them.
	tx queue.Tx
}

type value struct {
	driver.Value
	expiry time.Time
}

// sweepEvery is how often the queues and values that nobody comes back to are dropped.
const sweepEvery = driver.DefaultLease / 2

// New returns a store with no locks.
func New() *Store {
	var counter int64
	return &Store{
		queues: map[string]*queue.Queue{}, values: map[driver.Key]value{}, listeners: map[string]driver.Listener{},
		tx: queue.Tx{Queue: new(queue.Queue), NoLateRequests: true, Next: func() int64 { counter++; return counter }},
	}
}

// Open implements driver.Store.
func (s *Store) Open(l driver.Listener) driver.Session {
	id := rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners[id] = l
	return queue.NewSession(id, backend{s, id})
}

// apply takes one step on a queue, and returns the notices that it has left.
func (s *Store) apply(r queue.Request) (queue.Reply, []queue.Notice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	tx, spare := &s.tx, s.tx.Queue
	tx.Queue, tx.Now, tx.Notices, tx.Writes = cmp.Or(s.queues[r.Name], spare), time.Now(), nil, nil
	reply := r.Apply(tx)
	for _, w := range tx.Writes {
		if w.Value.Version.Follows(s.values[w.Key()].Version) {
			s.values[w.Key()] = value{w.Value, tx.Now.Add(w.Life)}
		}
	}
	switch {
	case !tx.Queue.Expiry().After(tx.Now):
		delete(s.queues, r.Name)
	case tx.Queue == spare:
		s.queues[r.Name], tx.Queue = spare, new(queue.Queue)
		s.sweepSoon()
	default:
		tx.Queue = spare
	}
	return reply, tx.Notices
}

// sweepSoon needs s.mu.
func (s *Store) sweepSoon() {
	if !s.sweeping {
		s.sweeping = true
		s.sweepAfter(sweepEvery)
	}
}

func (s *Store) sweepAfter(d time.Duration) {
	if s.sweeper != nil {
		s.sweeper.Stop()
	}
	s.sweeper = time.AfterFunc(d, s.sweep)
}

// sweep sleeps while there are only values that have long to live, which keeps a fake year short.
func (s *Store) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, next := time.Now(), time.Duration(math.MaxInt64)
	maps.DeleteFunc(s.queues, func(_ string, q *queue.Queue) bool { return !q.Expiry().After(now) })
	maps.DeleteFunc(s.values, func(_ driver.Key, v value) bool { return !v.expiry.After(now) })
	for _, v := range s.values {
		next = min(next, v.expiry.Sub(now))
	}
	if s.sweeping = false; len(s.queues) > 0 || next <= sweepEvery {
		s.sweepSoon()
	} else if len(s.values) > 0 {
		s.sweepAfter(next)
	}
}

func (s *Store) deliver(n queue.Notice) {
	s.mu.Lock()
	listener := s.listeners[n.Session]
	s.mu.Unlock()
	if listener != nil {
		listener.Check(n.ID)
	}
}

type backend struct {
	store   *Store
	session string
}

func (b backend) Update(_ context.Context, requests []queue.Request) []queue.Reply {
	replies := make([]queue.Reply, len(requests))
	for i, r := range requests {
		var notices []queue.Notice
		replies[i], notices = b.store.apply(r)
		for _, n := range notices {
			b.store.deliver(n)
		}
	}
	return replies
}

func (b backend) Value(_ context.Context, k driver.Key) (driver.Value, error) {
	b.store.mu.Lock()
	defer b.store.mu.Unlock()
	if v := b.store.values[k]; v.expiry.After(time.Now()) {
		return driver.Value{Data: bytes.Clone(v.Data), Version: v.Version}, nil
	}
	return driver.Value{}, nil
}

func (b backend) Names(_ context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		var names []string
		b.store.mu.Lock()
		for name := range b.store.queues {
			if strings.HasPrefix(name, prefix) {
				names = append(names, name)
			}
		}
		b.store.mu.Unlock()
		for _, name := range names {
			if !yield(name, nil) {
				return
			}
		}
	}
}

func (backend) Probe(context.Context) {}

func (b backend) Close() error {
	b.store.mu.Lock()
	defer b.store.mu.Unlock()
	delete(b.store.listeners, b.session)
	return nil
}
