package filestore

import (
	"context"
	"crypto/rand"
	"iter"
	"strings"
	"sync"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/queue"
)

// Open implements driver.Store.
func (s *Store) Open(l driver.Listener) driver.Session {
	// In lower case, since it names a file.
	b := &backend{store: s, id: strings.ToLower(rand.Text()), listener: l, names: map[string]*nameState{}}
	// This hides driver.Batcher. Each name is a file of its own, and their syncs
	// overlap if the client asks for them separately.
	session := queue.NewSession(b.id, b)
	return struct {
		driver.Session
		driver.Passer
		driver.ValueKeeper
		driver.Watcher
	}{session, session, session, session}
}

// A backend is the state of one session. It implements queue.Backend.
type backend struct {
	store    *Store
	id       string
	listener driver.Listener
	sweeper  sweeper

	mu     sync.Mutex
	names  map[string]*nameState
	waker  *waker // nil until the session waits, or has held for a Probe
	probed bool
	closed bool
}

func (b *backend) listen() (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waker == nil && !b.closed {
		b.waker, err = b.store.dir.listen(b.id, b.listener)
	}
	return err
}

// Probe starts to listen for revocations, and checks once for earlier ones.
func (b *backend) Probe(context.Context) {
	if b.listen() != nil {
		return // the next Probe tries again, and renewals find out meanwhile
	}
	b.mu.Lock()
	first := !b.probed
	b.probed = true
	b.mu.Unlock()
	if first {
		b.listener.CheckAll()
	}
}

func (b *backend) Names(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		files, err := b.store.dir.files()
		if err != nil {
			yield("", classify(err))
			return
		}
		for _, file := range files {
			if err := ctx.Err(); err != nil {
				yield("", err)
				return
			}
			if !strings.HasSuffix(file, queueSuffix) {
				b.store.sweepFile(file)
				continue
			}
			name, err := b.store.nameIn(ctx, file)
			if (err != nil || name != "" && strings.HasPrefix(name, prefix)) && !yield(name, classify(err)) {
				return
			}
		}
	}
}

// nameIn returns the name that a file is for, or "" if it has no queue.
func (s *Store) nameIn(ctx context.Context, file string) (name string, err error) {
	value, err := s.dir.peek(file)
	if err != nil {
		return "", unlessMissing(err)
	}
	var snap snapshot
	if snap.decode(value) == nil {
		return snap.queue.Name, nil
	}
	return s.tidy(ctx, file, patience)
}

func (b *backend) Close() (err error) {
	b.mu.Lock()
	w := b.waker
	b.waker, b.closed = nil, true
	b.mu.Unlock()
	if w != nil {
		err = w.close()
	}
	b.sweeper.finish(b.store)
	return err
}
