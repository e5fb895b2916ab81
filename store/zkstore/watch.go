package zkstore

import (
	"github.com/go-zookeeper/zk"
)

// watch has the claim checked when the node next changes. It returns the node's
// Stat, or nil if the node was watched already.
func (c *conn) watch(path, id string) (*zk.Stat, error) {
	c.mu.Lock()
	ids, armed := c.watches[path]
	if !armed {
		ids = map[string]bool{}
		c.watches[path] = ids
	}
	ids[id], c.hasWatched = true, true
	c.mu.Unlock()
	if armed {
		return nil, nil
	}
	_, stat, _, err := c.GetW(path)
	if err != nil {
		c.unwatch(path, id)
		c.fire(path) // others may have counted on this watch
	}
	return stat, err
}

func (c *conn) unwatch(path, id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.watches[path], id)
}

func (c *conn) fire(path string) {
	c.mu.Lock()
	ids := c.watches[path]
	delete(c.watches, path)
	c.mu.Unlock()
	for id := range ids {
		c.listener.Check(id)
	}
}

// checkDeferred follows the end of a wait for a full server.
func (c *conn) checkDeferred() {
	c.mu.Lock()
	ids := c.deferred
	c.deferred = map[string]bool{}
	c.mu.Unlock()
	for id := range ids {
		c.listener.Check(id)
	}
}

// fireAll makes up for the events that a broken connection may have lost.
func (c *conn) fireAll() {
	c.mu.Lock()
	watches := c.watches
	c.watches = map[string]map[string]bool{}
	c.mu.Unlock()
	for _, ids := range watches {
		for id := range ids {
			c.listener.Check(id)
		}
	}
	c.listener.CheckAll()
}
