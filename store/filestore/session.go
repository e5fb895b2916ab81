package filestore

import (
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/queue"
)

const (
	// patience is how long a call waits for another's update of the same name.
	patience = 2 * time.Second
	// batchPatience is that for one renewal of many, which all wait for it.
	batchPatience = 50 * time.Millisecond
)

// Open implements driver.Store.
func (s *Store) Open(l driver.Listener) driver.Session {
	// In lower case, since it names a file.
	p := &participant{store: s, id: strings.ToLower(rand.Text()), listener: l}
	// This hides driver.Batcher. Each name is a file of its own, and their syncs
	// overlap if the client asks for them separately.
	return struct{ driver.Session }{queue.NewSession(p.id, p)}
}

// A participant is the state of one session.
type participant struct {
	store    *Store
	id       string
	listener driver.Listener
	turns    turns
	sweeper  sweeper

	mu     sync.Mutex
	bell   *bell // nil until the session waits, or has held for a Probe
	probed bool
	closed bool
}

// Update does not let a name that is stuck cost the others their leases.
func (p *participant) Update(ctx context.Context, requests []queue.Request) []queue.Reply {
	b := backend{p, patience}
	for _, r := range requests {
		if r.Name != requests[0].Name {
			b.patience = batchPatience
		}
	}
	replies, stuck := make([]queue.Reply, len(requests)), map[string]error{}
	for i, r := range requests {
		err := stuck[r.Name]
		if err == nil {
			err = b.Update(ctx, r.Name, func(tx *queue.Tx) { replies[i] = r.Apply(tx) })
		}
		if errors.Is(err, errStuck) {
			stuck[r.Name] = err
		}
		if err != nil {
			replies[i] = queue.Reply{Err: err}
		}
	}
	return replies
}

type backend struct {
	*participant
	patience time.Duration
}

func (b backend) Update(ctx context.Context, name string, step func(*queue.Tx)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	notices, err := b.update(ctx, name, step)
	if err != nil {
		return classify(err)
	}
	// Word that is lost here is made up for by heartbeats and renewals.
	for _, n := range notices {
		if n.Session == b.id {
			b.listener.Check(n.ID)
		} else if isSessionID(n.Session) {
			b.store.dir.ring(n.Session, n.ID)
		}
	}
	b.sweeper.nudge(b.store)
	return nil
}

// isSessionID keeps the contents of a file from naming a path.
func isSessionID(id string) bool {
	return strings.Trim(id, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

func (b backend) update(ctx context.Context, name string, step func(*queue.Tx)) ([]queue.Notice, error) {
	giveUp := time.Now().Add(b.patience)
	done, err := b.turns.take(ctx, name, giveUp)
	if err != nil {
		return nil, err
	}
	defer done()
	c, err := b.store.dir.lock(ctx, queueFile(name), giveUp)
	if err != nil {
		return nil, err
	}
	defer c.unlock()

	f := fences{store: b.store, giveUp: giveUp}
	tx := queue.Tx{NoLateRequests: true, Next: func() int64 { return f.next(ctx) }}
	err = b.store.change(c, func(snap *snapshot, now time.Time) error {
		tx.Queue, tx.Now = &snap.queue, now
		step(&tx)
		if snap.queue.Waits(b.id) && f.err == nil {
			return b.listen() // before anyone can see the waiter
		}
		return f.err
	})
	return tx.Notices, err
}

func (p *participant) listen() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bell == nil && !p.closed {
		p.bell, err = p.store.dir.listen(p.id, p.listener)
	}
	return err
}

// Probe starts to listen for revocations, and checks once for earlier ones.
func (p *participant) Probe(context.Context) {
	if p.listen() != nil {
		return // the next Probe tries again, and renewals find out meanwhile
	}
	p.mu.Lock()
	first := !p.probed
	p.probed = true
	p.mu.Unlock()
	if first {
		p.listener.CheckAll()
	}
}

func (p *participant) Names(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		files, err := p.store.dir.files()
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
				p.store.sweepFile(file)
				continue
			}
			name, err := p.store.nameIn(ctx, file)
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
	return s.tidy(ctx, file, time.Now().Add(patience))
}

func (p *participant) Close() (err error) {
	p.mu.Lock()
	b := p.bell
	p.bell, p.closed = nil, true
	p.mu.Unlock()
	if b != nil {
		err = b.close()
	}
	p.sweeper.finish(p.store)
	return err
}
