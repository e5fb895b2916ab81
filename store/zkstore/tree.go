package zkstore

import (
	"cmp"
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton/driver"
)

const anyVersion = -1

// A change is the operations of one transaction, in the form that Multi takes.
type change []any

func (ch *change) check(path string, version int32) {
	*ch = append(*ch, &zk.CheckVersionRequest{Path: path, Version: version})
}

func (ch *change) delete(path string, version int32) {
	*ch = append(*ch, &zk.DeleteRequest{Path: path, Version: version})
}

func (ch *change) set(path string, data []byte, version int32) {
	*ch = append(*ch, &zk.SetDataRequest{Path: path, Data: data, Version: version})
}

func (ch *change) create(path string, r record, flags int32, acl []zk.ACL) {
	*ch = append(*ch, &zk.CreateRequest{Path: path, Data: r.encode(), Acl: acl, Flags: flags})
}

// commit is a write even if ch only checks.
func (c *conn) commit(ch change) ([]zk.MultiResponse, error) {
	sent := time.Now()
	results, err := c.Multi(ch...)
	if err == nil {
		c.wrote(sent)
	}
	return results, err
}

// commitWhenConnected also returns a time before the request, from which a lease may count.
func (c *conn) commitWhenConnected(ch change) (sent time.Time, err error) {
	sent = time.Now()
	if err = c.await(); err == nil {
		_, err = c.commit(ch)
	}
	return sent, err
}

// stamp commits a change whose last operation sets data. The Stat of that gives
// the transaction's zxid and time.
func (c *conn) stamp(commit func() ([]zk.MultiResponse, error)) (results []zk.MultiResponse, now clockReading, err error) {
	sent := time.Now()
	if results, err = commit(); err != nil {
		return nil, now, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clock = clockReading{results[len(results)-1].Stat.Mtime, sent}
	return results, c.clock, nil
}

// sync reads the servers' clock. Reads that follow it miss no earlier write.
func (c *conn) sync() (clockReading, error) {
	if err := c.await(); err != nil {
		return clockReading{}, err
	}
	var ch change
	ch.set(c.store.clock(), nil, anyVersion)
	commit := func() ([]zk.MultiResponse, error) { return c.commit(ch) }
	_, now, err := c.stamp(commit)
	if errors.Is(err, zk.ErrNoNode) {
		if err = c.makePath(c.store.clock()); err == nil {
			_, now, err = c.stamp(commit)
		}
	}
	return now, err
}

// guessTime is good enough to show, and to decide when to read the clock.
func (c *conn) guessTime() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.clock.ms + time.Since(c.clock.sent).Milliseconds()
}

// makePath creates a persistent node, and those above it that are missing.
func (c *conn) makePath(path string) error {
	for i := 1; i <= len(path); i++ {
		if i < len(path) && path[i] != '/' {
			continue
		}
		exists, _, err := c.Exists(path[:i])
		if err == nil && !exists {
			_, err = c.Create(path[:i], nil, zk.FlagPersistent, c.store.acl)
		}
		// A node that this user may not read is there.
		if err != nil && !errors.Is(err, zk.ErrNodeExists) && (i == len(path) || !errors.Is(err, zk.ErrNoAuth)) {
			return err
		}
	}
	return nil
}

// A nodeData is a node with its data. Fence and Since are always set, and Until is
// its whole expiry, so its record can be written back as it is.
type nodeData struct {
	node
	record
	path    string
	version int32
	owner   int64 // the session of an ephemeral node
}

func (c *conn) read(dir string, n node) (*nodeData, error) {
	it := &nodeData{node: n, path: dir + "/" + n.name}
	data, stat, err := c.Get(it.path)
	if err != nil {
		return nil, err
	}
	if n.kind != foreign {
		it.record = decodeRecord(data)
	}
	it.version, it.owner = stat.Version, stat.EphemeralOwner
	it.Fence, it.Since = cmp.Or(it.Fence, stat.Czxid), cmp.Or(it.Since, stat.Ctime)
	if n.kind.expires() {
		it.Until, it.Span = max(it.Until, stat.Mtime+it.Span), 0
	}
	return it, nil
}

// readLive is read, but removes a node that has expired by now, and then returns
// nil. Nobody passes such a node without removing it, and the version makes that
// fail if the node has just been renewed.
func (c *conn) readLive(dir string, n node, now clockReading) (*nodeData, error) {
	it, err := c.read(dir, n)
	if err != nil || !n.kind.expires() || it.Until > now.ms {
		return it, err
	}
	return nil, c.Delete(it.path, it.version)
}

// claimNodes are one claim's live nodes. Either may be nil.
type claimNodes struct {
	dir       string
	main, min *nodeData
	fits      bool
}

func (st claimNodes) holds() bool { return st.main != nil && st.fits }

// usable says why the claim cannot go on holding, if it cannot.
func (st claimNodes) usable() error {
	switch {
	case !st.holds():
		return errGone
	case st.main.Revoked:
		return driver.ErrRevoked
	}
	return nil
}

// find looks a claim up by its id.
func (c *conn) find(claim driver.Claim, now clockReading) (claimNodes, error) {
	st := claimNodes{dir: c.store.dir(claim.Name)}
	queue, err := c.queue(st.dir)
	if err != nil {
		return st, err
	}
	for _, n := range queue {
		if n.kind == foreign || n.id != claim.ID {
			continue
		}
		it, err := c.readLive(st.dir, n, now)
		switch {
		case err != nil:
			return st, err
		case n.kind == minimum:
			st.min = it
		case st.main == nil:
			st.main, st.fits = it, len(blockers(queue, n)) == 0
		}
	}
	return st, nil
}

// replace adds to ch the swap of old for a node of another kind or mode in the
// same place, and returns that node.
func (c *conn) replace(ch *change, dir string, old *nodeData, k kind, mode driver.Mode, r record) node {
	n, flags := c.store.variant(old.node, k, mode), int32(zk.FlagPersistent)
	if k == leased {
		flags = zk.FlagEphemeral
	}
	ch.delete(old.path, old.version)
	ch.create(dir+"/"+n.name, r, flags, c.store.acl)
	return n
}

func (ch *change) deleteAll(items ...*nodeData) {
	for _, it := range items {
		if it != nil {
			ch.delete(it.path, it.version)
		}
	}
}
