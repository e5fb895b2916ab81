package baton

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
)

// closeWait bounds how long Close lets abandoned claims leave the store.
const closeWait = time.Second

const logLevel = slog.LevelWarn

// A Client takes locks in one store. It is safe for concurrent use, and one is
// enough for a program.
type Client struct {
	store    driver.Store
	session  driver.Session
	log      *slog.Logger
	observer Observer
	owner    driver.Owner
	epoch    time.Time // the zero of every instant

	open    context.Context // ends at Close, with mu held
	shut    context.CancelFunc
	closing sync.Once
	pending sync.WaitGroup // acquires and clean-ups under way

	// mu guards the fields below, and the changing fields of every claim, line
	// and Hold. It is never held across I/O, so nothing can delay a loss.
	mu       sync.Mutex
	claims   map[string]*claim // waiting or holding, by id
	lines    map[string]*line  // by name
	checks   uint64            // counts the store's calls of CheckName
	schedule schedule
	orphans  []orphan
}

// A ClientOption configures a [Client].
type ClientOption func(*Client)

// WithLogger makes the client log lost holds and failed background requests.
// By default it logs nothing.
func WithLogger(log *slog.Logger) ClientOption {
	return func(c *Client) {
		if log != nil {
			c.log = log
		}
	}
}

// New returns a client for the store. It connects on first use. Several clients
// can share a store; each is then like a separate process.
func New(store driver.Store, opts ...ClientOption) *Client {
	host, _ := os.Hostname() // it only describes the holder
	c := &Client{
		store:  store,
		log:    slog.New(slog.DiscardHandler),
		owner:  driver.Owner{Host: host, PID: os.Getpid()},
		epoch:  time.Now(),
		claims: map[string]*claim{},
		lines:  map[string]*line{},
	}
	c.open, c.shut = context.WithCancel(context.Background())
	for _, opt := range opts {
		opt(c)
	}
	c.session = store.Open(listener{c})
	return c
}

// Close ends every wait and every hold's context with [ErrClosed], and frees
// the client's connections. It releases no lock, since the work may still be
// running: [Hold.Unlock] still does that, or else the lease ends.
func (c *Client) Close() (err error) {
	c.closing.Do(func() {
		c.mu.Lock()
		c.shut()
		for _, k := range c.claims {
			if k.holding() {
				k.end(ErrClosed)
			}
		}
		c.schedule.stop()
		c.mu.Unlock()

		idle := make(chan struct{})
		go func() {
			c.pending.Wait()
			close(idle)
		}()
		awaitFor(idle, closeWait)
		err = c.session.Close()
	})
	return err
}

func (c *Client) closed() bool { return c.open.Err() != nil }

// An instant is a reading of the monotonic clock, small enough to be atomic.
type instant = time.Duration

func (c *Client) now() instant { return time.Since(c.epoch) }

func awaitFor(done <-chan struct{}, limit time.Duration) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-done:
	case <-timer.C:
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-timer.C:
		return true
	}
}
