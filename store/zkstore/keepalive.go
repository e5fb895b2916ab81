package zkstore

import (
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton/internal/times"
)

// A touch is a request that a server answered.
type touch struct{ sent, answered time.Time }

// keepAlive authenticates, and then touches the session often enough to keep validUntil moving.
func (c *conn) keepAlive() {
	defer c.Close()
	for !c.ended() {
		c.mu.Lock()
		up, started, timeout, down, socket, changed := c.up, c.started, c.timeout, c.down, c.socket, c.changed
		c.mu.Unlock()
		switch {
		case !up && time.Since(down) > 2*max(timeout, connectWait):
			c.abandon() // servers that have lost their data would refuse it for ever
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
	defer time.AfterFunc(c.failoverTimeout(), func() { _ = via.Close() }).Stop()
	_, stat, err := c.Exists(c.store.root)
	if err == nil {
		c.rootSize.Store(stat.NumChildren)
	}
	if err == nil || errors.Is(err, zk.ErrNoAuth) {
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

// validUntil returns the time before which the session cannot expire.
func (c *conn) validUntil() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.until
}
