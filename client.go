package baton

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/acquire"
	"github.com/batonlock/baton/internal/detach"
	"github.com/batonlock/baton/internal/lease"
	"github.com/batonlock/baton/internal/release"
	"github.com/batonlock/baton/internal/turn"
	"github.com/batonlock/baton/internal/waitlist"
	"github.com/batonlock/baton/internal/watch"
)

// A Client takes locks in one store. It is safe for concurrent use, and one is
// enough for a program.
type Client struct {
	store    driver.Store
	session  *turn.Session
	values   driver.ValueKeeper // nil if the store keeps none
	writer   uint64             // with writes, it makes the versions of values
	writes   atomic.Uint64
	log      *slog.Logger
	observer Observer
	reports  detach.Queue // to those two, so that neither delays a loss or piles up goroutines
	owner    driver.Owner

	open    context.Context // ends at Close
	shut    context.CancelFunc
	closing atomic.Bool
	closed  chan struct{} // when Close has returned

	// The client's parts. Each guards its own state.
	acquirer *acquire.Acquirer
	waiters  *waitlist.Lists
	leases   *lease.Keeper
	releases *release.Retrier
	watches  watch.Hub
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
	c := &Client{store: store, log: slog.New(slog.DiscardHandler), owner: driver.Owner{Host: host, PID: os.Getpid()}}
	for _, opt := range opts {
		opt(c)
	}
	c.open, c.shut = context.WithCancel(context.Background())
	c.closed, c.waiters = make(chan struct{}), waitlist.New()
	c.leases = lease.NewKeeper(c.open, lease.Config{
		Renew:         func(ctx context.Context, batch []driver.Renewal) { c.session.Renew(ctx, batch) },
		Probe:         func(ctx context.Context) { c.session.Probe(ctx) },
		Ended:         c.leaseEnded,
		RenewalFailed: c.renewalFailed,
	})
	c.session = turn.Open(c.open, store, c.listener(), func(done driver.Claim) {
		c.releases.Add(done, driver.Leave{Unused: true}, time.Now().Add(done.Life+driver.DefaultLease))
	})
	c.values, _ = c.session.Session.(driver.ValueKeeper)
	c.watches.Watcher, _ = c.session.Session.(driver.Watcher)
	c.writer, c.watches.Open, c.watches.Read = rand.Uint64(), c.open, c.readKey
	c.releases = release.New(c.session.Release)
	c.acquirer = acquire.New(c.open, c.session, c.waiters, c.leases, c.releases)
	if o, ok := c.observer.(PauseObserver); ok {
		c.acquirer.Paused = o.Paused
	}
	return c
}

// Close ends every wait and every hold's context with [ErrClosed], and frees
// the client's connections. It releases no lock, since the work may still be
// running: [Hold.Unlock] still does that, or else the lease ends.
func (c *Client) Close() error {
	c.shut()
	c.leases.Close()
	if c.closing.Swap(true) {
		<-c.closed
		return nil
	}
	defer close(c.closed)
	c.acquirer.Drain()
	c.watches.Drain()
	return c.session.Close()
}

// usable says why the client cannot work on name, if it cannot.
func (c *Client) usable(name string) error {
	if c.open.Err() != nil {
		return ErrClosed
	}
	return checkName(name)
}

func (c *Client) leaseEnded(l *lease.Lease, cause error) {
	if errors.Is(cause, ErrLost) {
		c.session.Ended(l.ID())
	}
	if k, ok := l.Holder().(*claim); ok && k.releasedByToken(cause) {
		return
	}
	if errors.Is(cause, ErrLost) && !errors.Is(cause, lease.ErrExpired) {
		c.reports.Go(func() { c.log.Warn("baton: hold lost", "name", l.Name(), "fence", l.Fence(), "cause", cause) })
	}
}

func (c *Client) renewalFailed(err error) {
	c.reports.Go(func() {
		c.log.Warn("baton: renewal failed", "error", err)
		if c.observer != nil {
			c.observer.RenewalFailed(err)
		}
	})
}

// A listener passes the store's notifications to the waiters, the holds and the watches.
type listener struct {
	waiters *waitlist.Lists
	leases  *lease.Keeper
	watches *watch.Hub
}

func (c *Client) listener() listener { return listener{c.waiters, c.leases, &c.watches} }

func (l listener) Granted(id string, fence int64, span time.Duration) {
	l.waiters.Granted(id, fence, span)
}

func (l listener) CheckName(name string) { l.waiters.CheckName(name) }

func (l listener) Check(id string) {
	l.waiters.Check(id)
	l.leases.Check(id)
	l.watches.Check(id)
}

func (l listener) CheckAll() {
	l.waiters.CheckAll()
	l.leases.CheckAll()
	l.watches.CheckAll()
}
