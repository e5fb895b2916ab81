package zkstore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/groupcommit"
	"github.com/batonlock/baton/internal/times"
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
	life     context.Context
	stop     context.CancelFunc
	shared   *txnBatcher
	listings *groupcommit.Committer[*listing]

	mu      sync.Mutex
	changed chan struct{} // closed and replaced by update
	socket  *socket
	timeout time.Duration // as asked for, then as negotiated
	up      bool
	started bool      // it has been up, and has authenticated
	refused bool      // every server has failed once
	trouble error     // why it is not up
	down    time.Time // since when

	touches []touch   // not yet known to have reached the leader
	touched time.Time // the leader has heard of the session since
	until   time.Time // the session cannot expire before
	clock   reading

	watches    map[string]map[string]bool // claim ids, by path
	hasWatched bool
	dirs       map[string]knownDir
}

// A touch is a request that a server answered.
type touch struct{ sent, answered time.Time }

// A reading is the servers' clock at some moment after sent.
type reading struct {
	ms   int64
	sent time.Time
}

func connect(store *Store, timeout time.Duration, listener driver.Listener, heard *lastHeard) (*conn, error) {
	c := &conn{
		store: store, listener: listener, heard: heard, timeout: timeout, trouble: errSilent, down: time.Now(),
		changed: make(chan struct{}), watches: map[string]map[string]bool{}, dirs: map[string]knownDir{},
	}
	c.life, c.stop = context.WithCancel(context.Background())
	client, _, err := zk.Connect(store.servers, timeout,
		zk.WithDialer(c.dial), zk.WithHostProvider(&rotation{c: c}), zk.WithEventCallback(c.hear),
		zk.WithLogger(silence{}), zk.WithMaxConnBufferSize(maxRequest))
	if err != nil {
		c.stop()
		return nil, err
	}
	c.Conn, c.shared = client, newTxnBatcher(c.commit)
	c.listings = groupcommit.New(groupcommit.Config[*listing]{Commit: c.listEachOnce, MaxBatch: laneWidth, Room: groupcommit.UpTo(maxInFlight)})
	go c.keepAlive()
	return c, nil
}

func (c *conn) ended() bool { return c.life.Err() != nil }

func (c *conn) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	close(c.changed)
	c.changed = make(chan struct{})
}

// hear runs on the client's goroutines, and must not block.
func (c *conn) hear(e zk.Event) {
	switch {
	case e.Type != zk.EventSession:
		c.fire(e.Path)
	case e.State == zk.StateExpired:
		c.drop()
	case e.State == zk.StateDisconnected:
		c.update(func() {
			if c.up {
				c.up, c.down, c.trouble = false, time.Now(), errSilent
			}
		})
	case e.State == zk.StateHasSession:
		var again bool
		c.update(func() {
			// The leader itself takes part in a handshake.
			c.up, c.timeout, c.touched, c.touches = true, c.socket.timeout, c.socket.dialed, nil
			again, c.started = c.started, c.started || c.store.digest == nil
		})
		if again {
			c.fireAll()
		}
	}
}

// await returns once requests can be sent. It rides out a reconnection, but does
// not wait for servers that were never there.
func (c *conn) await() error {
	var timeout <-chan time.Time
	for {
		c.mu.Lock()
		ready, hopeless, trouble, changed := c.up && c.started, c.refused && !c.up && !c.started, c.trouble, c.changed
		c.mu.Unlock()
		switch {
		case c.ended():
			return errEnded
		case ready:
			return nil
		case hopeless:
			return trouble
		case timeout == nil:
			timeout = time.After(connectWait)
		}
		select {
		case <-changed:
		case <-c.life.Done():
		case <-timeout:
			return trouble
		}
	}
}

func (c *conn) sessionTimeout() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.timeout
}

// patience is how long a server may be silent before another is tried.
func (c *conn) patience() time.Duration {
	if len(c.store.servers) == 1 {
		return max(c.sessionTimeout(), connectWait)
	}
	return max(c.sessionTimeout()/5, 500*time.Millisecond)
}

// keepAlive authenticates, and then touches the session often enough for wrote.
func (c *conn) keepAlive() {
	defer c.Close()
	for !c.ended() {
		c.mu.Lock()
		up, started, timeout, down, socket, changed := c.up, c.started, c.timeout, c.down, c.socket, c.changed
		c.mu.Unlock()
		switch {
		case !up && time.Since(down) > 2*max(timeout, connectWait):
			c.drop() // servers that have lost their data would refuse it for ever
		case up && !started:
			if c.AddAuth("digest", c.store.digest) == nil {
				c.update(func() { c.started = true })
			}
		case up:
			c.touch(socket)
		}
		select {
		case <-time.After(timeout / 16):
		case <-changed:
		case <-c.life.Done():
		}
	}
}

func (c *conn) touch(via *socket) {
	sent := time.Now()
	defer time.AfterFunc(c.patience(), func() { _ = via.Close() }).Stop()
	if _, _, err := c.Exists(c.store.root); err == nil || errors.Is(err, zk.ErrNoAuth) {
		c.mu.Lock()
		defer c.mu.Unlock()
		const kept = 16 // they span a whole timeout
		c.touches = append(c.touches[max(len(c.touches)-kept, 0):], touch{sent, time.Now()})
	}
}

// wrote records that a quorum accepted a write that was sent at sent.
//
// Only the leader expires sessions, and a write through a follower does not
// touch the session there. The follower reports touches every half tick, which
// is at most a quarter of the timeout, on the link that carries its writes. So
// the write proves that the touches of that long before have arrived.
func (c *conn) wrote(sent time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	relayed := sent.Add(-c.timeout / 4)
	for len(c.touches) > 0 && c.touches[0].answered.Before(relayed) {
		c.touched, c.touches = times.Later(c.touched, c.touches[0].sent), c.touches[1:]
	}
	c.until = times.Later(c.until, c.touched.Add(c.timeout))
}

// lasts returns the time before which the session cannot expire.
func (c *conn) lasts() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.until
}

// drop ends the conn without a word to the servers, so that its nodes stay until
// the session expires.
func (c *conn) drop() {
	c.mu.Lock()
	c.stop()
	socket := c.socket
	c.mu.Unlock()
	if socket != nil {
		_ = socket.Close()
	}
	c.fireAll()
}

// finish ends the session, and with it every leased node.
func (c *conn) finish() {
	c.mu.Lock()
	up := c.up
	c.mu.Unlock()
	if up {
		c.Close()
	}
	c.drop()
}
