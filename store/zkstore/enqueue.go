package zkstore

import (
	"cmp"
	"errors"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton/driver"
)

const (
	// maxKnownDirs bounds conn.dirs.
	maxKnownDirs = 8192
	// newNamesInARow is how many unknown names must lack a node before the next one's
	// is made without a look. For names used once, that saves the write that pruning costs.
	newNamesInARow = 4
)

// A knownDir is a name's node that was there when the conn last used it.
type knownDir struct {
	own     bool  // the conn made it
	version int32 // if it is own
}

// enqueue creates the claim's node at the end of dir's queue. alone spares the
// caller a listing.
func (c *conn) enqueue(dir string, spec driver.Claim) (n node, zxid int64, alone bool, err error) {
	c.mu.Lock()
	_, known := c.dirs[dir]
	c.mu.Unlock()
	if known || c.newNames.Load() < newNamesInARow {
		if n, zxid, alone, err = c.createIn(dir, spec); !errors.Is(err, zk.ErrNoNode) {
			if !known {
				c.newNames.Store(0)
			}
			return n, zxid, alone, err
		}
	}
	if err := c.makeDir(dir); err != nil {
		return node{}, 0, false, err
	}
	// The child is made even if the caller has given up, since the servers never remove a
	// container that has had none.
	n, zxid, alone, err = c.createIn(dir, spec)
	if errors.Is(err, zk.ErrNoNode) {
		err = cmp.Or(c.makePath(c.store.clock()), errRaced)
	}
	return n, zxid, alone, err
}

// createIn is enqueue in a dir that exists.
//
// A create gives no zxid, so its transaction also sets some node's data. That is
// dir if this conn made it and nobody has written it since, as its Stat also
// counts the children. Any other dir may have a program's data, and is left alone.
func (c *conn) createIn(dir string, spec driver.Claim) (n node, zxid int64, alone bool, err error) {
	n = leasedNode(spec)
	var ch change
	ch.create(dir+"/"+c.store.stem(n), recordOf(spec), zk.FlagEphemeral|zk.FlagSequence, c.store.acl)
	d, known := c.takeDir(dir)
	if d.own {
		ch.set(dir, []byte(parentMark), d.version)
	} else {
		ch.set(c.store.clock(), nil, anyVersion)
	}
	results, _, err := c.stamp(func() ([]zk.MultiResponse, error) {
		if known {
			return c.shared.submit(ch, dir)
		}
		return c.commit(ch)
	})
	if err != nil {
		return node{}, 0, false, err
	}
	stat := results[1].Stat
	c.keepDir(dir, knownDir{d.own, stat.Version})
	n, _ = parseNode(results[0].String[len(dir)+1:])
	return n, stat.Mzxid, d.own && stat.NumChildren == 1, nil
}

// makeDir makes a name's node, unless that is there. If the root is missing, it makes only that.
func (c *conn) makeDir(dir string) error {
	switch _, err := c.CreateContainer(dir, []byte(parentMark), zk.FlagContainer, c.store.acl); {
	case errors.Is(err, zk.ErrNoNode):
		return cmp.Or(c.makePath(c.store.clock()), errRaced)
	case errors.Is(err, zk.ErrNodeExists):
		c.newNames.Store(0)
	case err != nil:
		return err
	default:
		c.newNames.Store(min(c.newNames.Load()+1, newNamesInARow))
		c.keepDir(dir, knownDir{own: true})
	}
	return nil
}

// takeDir lends what is known of dir to one request at a time.
func (c *conn) takeDir(dir string) (d knownDir, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d, known = c.dirs[dir]
	delete(c.dirs, dir)
	return d, known
}

func (c *conn) keepDir(dir string, d knownDir) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.dirs) >= maxKnownDirs {
		clear(c.dirs)
	}
	if d.own || !c.dirs[dir].own { // a request that ran while takeDir had removed the entry does not know that it is own
		c.dirs[dir] = d
	}
}
