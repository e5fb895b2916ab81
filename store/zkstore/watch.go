package zkstore

import (
	"github.com/go-zookeeper/zk"
)

// A nodeWatch is a watch that has not fired, on the present connection. conn.mu guards it.
type nodeWatch struct {
	ids       map[string]bool // the claims to check
	unchanged bool            // the node had its first version when the watch was set
}

// watch has the claim checked when the node next changes. It returns the node's
// Stat, or nil if the node was watched already.
func (c *conn) watch(path, id string) (*zk.Stat, error) {
	w, armed := c.expect(path, id)
	if armed {
		return nil, nil
	}
	_, stat, _, err := c.GetW(path)
	if err != nil {
		c.unwatch(path, id)
		c.fire(path) // others may have counted on this watch
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	w.unchanged = stat.Version == 0
	return stat, nil
}

// expect has id checked at the next event for path. Unless armed, the caller must set a watch there.
func (c *conn) expect(path, id string) (w *nodeWatch, armed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w, armed = c.watches[path]; !armed {
		w = &nodeWatch{ids: map[string]bool{}}
		c.watches[path] = w
	}
	w.ids[id], c.hasWatched = true, true
	return w, armed
}

// unchanged reports whether a watch proves that the node was there, with its first
// version, at the conn's last answered write. A server sends the events of earlier
// transactions before that answer, and a reconnection discards every nodeWatch.
func (c *conn) unchanged(path string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.watches[path]
	return w != nil && w.unchanged
}

// watchTimed is watch for the node of a TTL hold, which then needs no checks until it fires.
func (c *conn) watchTimed(path, id string) {
	_, _ = c.watch(path, id) // without it, each check reads the node
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.watches[path]; w != nil && w.unchanged {
		c.timedWatches[id] = w
	}
}

// watchesTimed reports whether the claim would be checked if its timed node changed.
func (c *conn) watchesTimed(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.timedWatches[id] != nil
}

func (c *conn) unwatch(path, id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.watches[path]; w != nil {
		delete(w.ids, id)
	}
}

func (c *conn) fire(path string) {
	c.mu.Lock()
	w := c.watches[path]
	delete(c.watches, path)
	if w != nil {
		for id := range w.ids {
			if c.timedWatches[id] == w {
				delete(c.timedWatches, id)
			}
		}
	}
	c.mu.Unlock()
	if w != nil {
		c.checkEach(w.ids)
	}
}

func (c *conn) checkEach(ids map[string]bool) {
	for id := range ids {
		c.listener.Check(id)
	}
}

// checkDeferred wakes the claims that waited for a full server.
func (c *conn) checkDeferred() {
	c.mu.Lock()
	ids := c.deferred
	c.deferred = map[string]bool{}
	c.mu.Unlock()
	c.checkEach(ids)
}

// fireAll makes up for the events that a broken connection may have lost.
func (c *conn) fireAll() {
	c.mu.Lock()
	watches := c.watches
	c.watches, c.timedWatches = map[string]*nodeWatch{}, map[string]*nodeWatch{}
	c.mu.Unlock()
	for _, w := range watches {
		c.checkEach(w.ids)
	}
	c.listener.CheckAll()
}
