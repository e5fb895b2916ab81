package pgstore

import (
	"context"
	"crypto/rand"
	"iter"
	"math"
	mathrand "math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/queue"
	"github.com/batonlock/baton/internal/groupcommit"
)

const (
	maxBatch  = 128
	namesPage = 500
)

// A session lets renewals bypass the other requests, so that no crowd of callers can delay them.
type session struct {
	*queue.Session
	*backend
	renewer *queue.Session
}

func (s session) Renew(ctx context.Context, batch []driver.Renewal) { s.renewer.Renew(ctx, batch) }

// Acquire has a caller wait for a server that is full, as for one that has paused.
func (s session) Acquire(ctx context.Context, c driver.Claim, wait bool) (driver.Status, error) {
	status, err := s.Session.Acquire(ctx, c, wait)
	if isFull(err) && ctx.Err() == nil {
		return driver.Status{Ticket: math.MaxInt64, Recheck: driver.Heartbeat, Pause: driver.Heartbeat, PauseReason: "PostgreSQL has no connection to spare"}, nil
	}
	return status, err
}

// Close sweeps one time in ten if the session never has, so that short-lived processes do their share.
func (s session) Close() error {
	if s.sweeps.Load() == 0 && s.used.Load() && mathrand.IntN(10) == 0 {
		ctx, cancel := context.WithTimeout(s.open, 250*time.Millisecond)
		defer cancel()
		s.sweep(ctx)
	}
	s.shut()
	s.pool.Close()
	return nil
}

// A backend is the state of one session.
type backend struct {
	store    *Store
	id       string
	listener driver.Listener
	saveSQL  string
	open     context.Context
	shut     context.CancelFunc
	pool     *pgxpool.Pool

	used, listening, notified atomic.Bool
	pooled, nearlyFull        atomic.Bool // see inspectServer
	sweeps                    atomic.Int64

	mu               sync.Mutex
	rows             map[string]rowEntry // in which the session has claims
	waiting          map[string]bool     // the names of those in which it has waiters
	reading          serverState
	readAt           time.Time // the server's clock had passed reading.now by then
	roundTrip        time.Duration
	unknownOutcomeAt time.Time // when a commit last had an unknown outcome
}

// Open implements driver.Store.
func (s *Store) Open(l driver.Listener) driver.Session {
	b := &backend{store: s, id: strings.ToLower(rand.Text()[:16]), listener: l, rows: map[string]rowEntry{}, waiting: map[string]bool{}}
	b.saveSQL = s.names.Replace(`SELECT * FROM {save}($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)`)
	b.open, b.shut = context.WithCancel(context.Background())
	b.pool = b.newPool()
	open := func(inFlight int) *queue.Session {
		config := groupcommit.Config[*request]{
			Commit: b.commit, MaxBatch: maxBatch, Room: groupcommit.UpTo(inFlight), Interruptible: true, Closed: b.open.Done(),
		}
		return queue.NewSession(b.id, batchedBackend{b, groupcommit.New(config)})
	}
	return session{open(maxInFlight), b, open(1)}
}

// A batchedBackend implements queue.Backend.
type batchedBackend struct {
	*backend
	committer *groupcommit.Committer[*request]
}

func (l batchedBackend) Probe(context.Context) { l.listen() }
func (batchedBackend) Close() error            { return nil }

func (l batchedBackend) Update(ctx context.Context, requests []queue.Request) []queue.Reply {
	items, replies := make([]*request, len(requests)), make([]queue.Reply, len(requests))
	for i, r := range requests {
		items[i] = &request{Request: r}
	}
	if len(items) == 1 {
		replies[0].Err = l.committer.Do(ctx, items[0])
	} else {
		for i, ticket := range l.committer.Submit(items) {
			replies[i].Err = ticket.Wait(ctx)
		}
	}
	for i, item := range items {
		if replies[i].Err == nil {
			replies[i] = item.reply
		}
	}
	return replies
}

func (b *backend) Names(ctx context.Context, prefix string) iter.Seq2[string, error] {
	query := b.store.names.Replace(`SELECT name FROM {locks} WHERE name >= $1 AND name < $2 AND fences <> '{}' ORDER BY name LIMIT $3`)
	return func(yield func(string, error) bool) {
		for from := []byte(prefix); ; {
			var page [][]byte
			err := b.use(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
				rows, _ := conn.Query(ctx, query, from, []byte(prefix+"\xff"), namesPage) // the rows have the error too
				if page, err = pgx.CollectRows(rows, pgx.RowTo[[]byte]); isNotInstalled(err) {
					return nil
				}
				return err
			})
			if err != nil {
				yield("", err)
				return
			}
			for _, name := range page {
				if from = append(name, 0); !yield(string(name), nil) {
					return
				}
			}
			if len(page) < namesPage {
				return
			}
		}
	}
}

func (b *backend) noteUnknownOutcome() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unknownOutcomeAt = time.Now()
}
