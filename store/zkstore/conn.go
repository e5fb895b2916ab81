package zkstore

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/groupcommit"
)

const (
	// connectWait bounds one dial, one handshake, and a call's wait for either.
	connectWait = 3 * time.Second
	// maxRequest is room for a renewal of checksAtOnce of the longest paths, and for
	// maxShared of the largest claims.
	maxRequest = 320 << 10
)

var (
	errEnded        = errors.New("the ZooKeeper session has ended")
	errSilent       = errors.New("ZooKeeper does not answer")
	errNotZooKeeper = errors.New("the answer is not ZooKeeper's")
)

// A conn is one ZooKeeper session, across reconnections. It ends for good when
// that expires.
type conn struct {
	*zk.Conn
	store    *Store
	listener driver.Listener
	heard    *lastHeard
	writes   *awaitedWrites
	life     context.Context
	urgent   chan struct{} // see redialNow
	stop     context.CancelFunc
	shared   *txnBatcher
	proofs   *groupcommit.Committer[*error]
	listings *groupcommit.Committer[*listing]

	rootSize atomic.Int32 // the root's children, at the last touch
	newNames atomic.Int32 // how many unknown names in a row had no node

	mu         sync.Mutex
	changed    chan struct{} // closed and replaced by update
	socket     *socket
	timeout    time.Duration // as asked for, then as negotiated
	up         bool
	started    bool     // it has been up, and has authenticated
	refused    bool     // every server has failed once
	hungUp     []string // the servers that closed the connection in this round of dials
	full       bool     // it has never been up, because a server is full
	wasFull    bool
	deferred   map[string]bool // the ids of claims that found it full
	downReason error           // why it is not up
	down       time.Time       // since when

	touches []touch   // not yet known to have reached the leader
	touched time.Time // the leader has heard of the session since
	until   time.Time // the session cannot expire before
	clock   clockReading

	watches      map[string]*nodeWatch // by path
	timedWatches map[string]*nodeWatch // those on the nodes of TTL holds, by claim
	hasWatched   bool
	dirs         map[string]knownDir
}

// A clockReading is the servers' clock at some moment after sent.
type clockReading struct {
	ms   int64
	sent time.Time
}

func connect(store *Store, timeout time.Duration, listener driver.Listener, heard *lastHeard, writes *awaitedWrites) (*conn, error) {
	c := &conn{
		store: store, listener: listener, heard: heard, writes: writes, timeout: timeout, downReason: errSilent, down: time.Now(),
		changed: make(chan struct{}), watches: map[string]*nodeWatch{}, timedWatches: map[string]*nodeWatch{}, dirs: map[string]knownDir{},
		urgent: make(chan struct{}, 1), deferred: map[string]bool{},
	}
	c.life, c.stop = context.WithCancel(context.Background())
	client, _, err := zk.Connect(store.servers, timeout,
		zk.WithDialer(c.dial), zk.WithHostProvider(&hostProvider{c: c}), zk.WithEventCallback(c.onEvent),
		zk.WithLogger(discardLogger{}), zk.WithMaxConnBufferSize(maxRequest))
	if err != nil {
		c.stop()
		return nil, err
	}
	c.Conn, c.shared = client, newTxnBatcher(c.commit)
	c.listings = groupcommit.New(groupcommit.Config[*listing]{Commit: c.listEachOnce, MaxBatch: maxOperations, Room: groupcommit.UpTo(maxInFlight)})
	c.proofs = groupcommit.New(groupcommit.Config[*error]{Commit: c.syncOnce, MaxBatch: maxOperations, Room: groupcommit.UpTo(2)})
	go c.keepAlive()
	return c, nil
}

func (c *conn) ended() bool { return c.life.Err() != nil }

func (c *conn) isUp() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.up
}

func (c *conn) currentSocket() *socket {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.socket
}

func (c *conn) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	close(c.changed)
	c.changed = make(chan struct{})
}

// onEvent runs on the client's goroutines, and must not block.
func (c *conn) onEvent(e zk.Event) {
	switch {
	case e.Type != zk.EventSession:
		c.fire(e.Path)
	case e.State == zk.StateExpired:
		c.abandon()
	case e.State == zk.StateDisconnected:
		c.update(func() {
			if c.up {
				c.up, c.down, c.downReason = false, time.Now(), errSilent
			}
		})
	case e.State == zk.StateHasSession:
		var again bool
		c.update(func() {
			// The leader itself takes part in a handshake.
			c.up, c.timeout, c.touched, c.touches = true, c.socket.timeout, c.socket.dialed, nil
			c.full, c.hungUp = false, nil
			again, c.started = c.started, c.started || c.store.digest == nil
		})
		if again {
			c.fireAll()
		}
		c.checkDeferred()
	}
}

// await returns once requests can be sent. It rides out a reconnection, and waits a
// while for a full server, but does not wait for servers that were never there.
func (c *conn) await() error { return c.awaitOrDefer("") }

// awaitOrDefer is await, but if the claim id is given it returns errFull at once
// on a full server, and has the claim checked when the conn is up.
func (c *conn) awaitOrDefer(id string) error {
	var start time.Time
	for {
		c.mu.Lock()
		ready, hopeless, full, trouble, changed := c.up && c.started, c.refused && !c.up && !c.started, c.full, c.downReason, c.changed
		if full && id != "" {
			c.deferred[id] = true
		}
		limit := connectWait
		if c.wasFull {
			limit = fullWait
		}
		c.mu.Unlock()
		switch {
		case c.ended():
			return errEnded
		case ready:
			return nil
		case full && id != "":
			return errFull
		case full:
			trouble = errFull
			c.redialNow()
		case hopeless:
			return trouble
		}
		if start.IsZero() {
			start = time.Now()
		}
		if time.Since(start) >= limit {
			return trouble
		}
		select {
		case <-changed:
		case <-c.life.Done():
		case <-time.After(limit - time.Since(start)):
		}
	}
}

// redialNow cuts short a waiter's long pause between dials.
func (c *conn) redialNow() {
	select {
	case c.urgent <- struct{}{}:
	default:
	}
}

func (c *conn) sessionTimeout() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.timeout
}

// failoverTimeout is how long a server may be silent before another is tried.
func (c *conn) failoverTimeout() time.Duration {
	if len(c.store.servers) == 1 {
		return max(c.sessionTimeout(), connectWait)
	}
	return max(c.sessionTimeout()/5, 500*time.Millisecond)
}

// abandon ends the conn without telling the servers, so that its nodes stay until
// the session expires.
func (c *conn) abandon() {
	c.mu.Lock()
	c.stop()
	socket := c.socket
	c.mu.Unlock()
	if socket != nil {
		_ = socket.Close()
	}
	c.fireAll()
	c.checkDeferred()
}

// closeSession ends the session, and with it every leased node.
func (c *conn) closeSession() {
	if c.isUp() {
		c.Close()
	}
	c.abandon()
}
