// Package memstore keeps locks in the memory of one process. It is made for
// unit tests: it behaves like every other store, starts no goroutine, and
// follows the fake clock of testing/synctest. Clients that share a Store act
// like separate processes.
package memstore

import (
	"context"
	"crypto/rand"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/queue"
)

// A Store is an empty set of locks, made by [New].
type Store struct {
	mu        sync.Mutex
	locks     map[string]*lock
	listeners map[string]driver.Listener // by session
	counter   int64
}

type lock struct {
	queue   queue.Queue
	sweeper *time.Timer // drops a queue that nobody comes back to
}

// New returns a store with no locks.
func New() *Store {
	return &Store{locks: map[string]*lock{}, listeners: map[string]driver.Listener{}}
}

// Open implements driver.Store.
func (s *Store) Open(l driver.Listener) driver.Session {
	id := rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners[id] = l
	return queue.NewSession(id, backend{s, id})
}

func (s *Store) next() int64 {
	s.counter++
	return s.counter
}

// update takes one step on a queue, and then delivers its notices.
func (s *Store) update(name string, step func(*queue.Tx)) {
	for _, n := range s.commit(name, step) {
		s.mu.Lock()
		listener := s.listeners[n.Session]
		s.mu.Unlock()
		if listener != nil {
			listener.Check(n.ID)
		}
	}
}

func (s *Store) commit(name string, step func(*queue.Tx)) []queue.Notice {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.locks[name]
	if l == nil {
		l = &lock{}
		s.locks[name] = l
	}
	tx := queue.Tx{Queue: &l.queue, Now: time.Now(), Next: s.next, NoLateRequests: true}
	step(&tx)

	switch expiry := l.queue.Expiry(); {
	case !expiry.After(tx.Now):
		delete(s.locks, name)
		if l.sweeper != nil {
			l.sweeper.Stop()
		}
	case l.sweeper == nil:
		l.sweeper = time.AfterFunc(expiry.Sub(tx.Now), func() { s.update(name, func(*queue.Tx) {}) })
	default:
		l.sweeper.Reset(expiry.Sub(tx.Now))
	}
	return tx.Notices
}

type backend struct {
	store   *Store
	session string
}

func (b backend) Update(_ context.Context, requests []queue.Request) []queue.Reply {
	replies := make([]queue.Reply, len(requests))
	for i, r := range requests {
		b.store.update(r.Name, func(tx *queue.Tx) { replies[i] = r.Apply(tx) })
	}
	return replies
}

func (b backend) Names(_ context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		var names []string
		b.store.mu.Lock()
		for name := range b.store.locks {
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
