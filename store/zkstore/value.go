package zkstore

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

const (
	valuesNode = "%values" // escape never gives this
)

var _ interface {
	driver.ValueKeeper
	driver.Watcher
} = (*session)(nil)

// valuePath spreads the values over 256 parents, so that no listing is long.
func (s *Store) valuePath(k driver.Key) (parent, path string) {
	id := k.ID()
	parent = s.root + "/" + valuesNode + "/" + id[:2]
	return parent, parent + "/" + id
}

// readValue returns the value in a node, unless that has expired by now, and the node's Stat
// if there is one. The data is the expiry in 8 bytes of milliseconds, and then the value.
func (c *conn) readValue(path string, now clockReading) (driver.Value, *zk.Stat, error) {
	data, stat, err := c.Get(path)
	if err != nil {
		return driver.Value{}, nil, unlessGone(err)
	}
	if len(data) < 8 || int64(binary.BigEndian.Uint64(data)) <= now.ms {
		return driver.Value{}, stat, nil
	}
	v, err := driver.DecodeValue(data[8:])
	if err != nil {
		return v, stat, refusal{err}
	}
	return v, stat, nil
}

func (s *session) Value(ctx context.Context, k driver.Key) (driver.Value, error) {
	return call(ctx, s, s.limits.arrivals, func() (driver.Value, error) {
		c, now, err := s.synced(nil)
		if err != nil {
			return driver.Value{}, err
		}
		_, path := s.store.valuePath(k)
		v, _, err := c.readValue(path, now)
		return v, err
	})
}

func (s *session) SetValue(ctx context.Context, w driver.Write) error {
	parent, path := s.store.valuePath(w.Key())
	_, err := call(ctx, s, s.limits.claims, func() (struct{}, error) {
		k, done := s.lockClaim(w.Holder)
		defer done()
		return struct{}{}, s.modify(k, w.Holder, func(c *conn, st claimNodes, ch *change) error {
			if err := st.usable(); err != nil {
				return err
			} else if st.main.mode != driver.Exclusive {
				return errGone
			}
			defer s.countNode(c, &s.valueSweeper)
			stored, stat, err := c.readValue(path, clockReading{})
			if err != nil || !w.Value.Version.Follows(stored.Version) {
				return err
			}
			data := append(binary.BigEndian.AppendUint64(nil, uint64(c.guessTime()+times.Millis(w.Life))), w.Value.Encode()...)
			if ch.check(st.main.path, st.main.version); stat != nil {
				ch.set(path, data, stat.Version)
				return nil
			}
			*ch = append(*ch, &zk.CreateRequest{Path: path, Data: data, Acl: s.store.acl})
			return c.makePath(parent)
		})
	})
	return err
}

// Watch sets a watch on the value's node, or on the name's and its children.
func (s *session) Watch(ctx context.Context, k driver.Key) (driver.Watch, error) {
	path := s.store.dir(k.Name)
	if k.Kind != "" {
		_, path = s.store.valuePath(k)
	}
	_, err := call(ctx, s, s.limits.arrivals, func() (struct{}, error) {
		c, err := s.connFor(0)
		if err == nil {
			err = c.await()
		}
		if err == nil {
			err = c.watchKey(path, k)
		}
		return struct{}{}, err
	})
	// The node of a crashed holder goes with its session, which is seen. A revocation is not.
	return driver.Watch{For: driver.WatchLife / 3 * 2, Once: true}, err
}

func (c *conn) watchKey(path string, k driver.Key) error {
	if _, armed := c.expect(path, k.ID()); armed {
		return nil
	}
	err := zk.ErrNoNode
	if k.Kind == "" {
		_, _, _, err = c.ChildrenW(path)
	}
	if errors.Is(err, zk.ErrNoNode) {
		var exists bool
		if exists, _, _, err = c.ExistsW(path); exists && k.Kind == "" {
			c.fire(path) // it has just been made
		}
	}
	if err != nil {
		c.unwatch(path, k.ID())
		c.fire(path)
	}
	return err
}
