package redisstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/store/redisstore/internal/guard"
)

const (
	// A node is observed every observeEvery until it has been unused for monitorFor. A snapshot
	// that is older than snapshotLife is not acted on.
	observeEvery = 500 * time.Millisecond
	monitorFor   = 10 * time.Second
	snapshotLife = 1500 * time.Millisecond

	// The stored state is a revision, which changes whenever clients must hear of it, then
	// stateFormat, and then JSON.
	revisionLen = 8
	stateFormat = " 1 "
)

// ready returns a connection, and a snapshot of its server that is fit to act on.
func (n *node) ready(ctx context.Context) (*conn, *snapshot, error) {
	for first := true; ; first = false {
		c, err := n.pool.get(ctx)
		if err != nil {
			return nil, nil, pick(errors.Is(err, ctx.Err()), driver.Unavailable(err), err)
		}
		v := n.snapshot.Load()
		if c.runID == v.runID() && !v.outdated.Load() && (time.Since(v.began) < snapshotLife || !n.session.checked) {
			return c, v, nil
		}
		if v, err = n.observe(ctx, c); err == nil {
			return c, v, nil
		}
		_ = c.socket.Close()
		n.pool.put(c)
		if ctx.Err() != nil {
			return nil, nil, driver.Unavailable(ctx.Err())
		}
		// The server may have closed them while they were idle.
		if n.pool.closeIdle(0); !first || isTimeout(err) {
			return nil, nil, err
		}
	}
}

// connect returns a new connection, on which the server has been observed.
func (n *node) connect() (*conn, error) {
	ctx, cancel := context.WithTimeout(n.session.open, callTimeout)
	defer cancel()
	c, err := dial(ctx, n.rdb.Options())
	if err != nil {
		return nil, n.session.diagnose(pick(ctx.Err() != nil, errNoConnection, err))
	}
	if _, err := n.observe(n.session.open, c); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

var errNoConnection = errors.New("no connection could be made in time")

// observe gives the node a new snapshot.
func (n *node) observe(ctx context.Context, c *conn) (*snapshot, error) {
	v, err := n.readServer(ctx, c, n.session.keys.spansSlots())
	if err != nil {
		return nil, err
	}
	c.runID = v.runID()
	for {
		old := n.snapshot.Load()
		if old != nil && old.began.After(v.began) {
			return v, nil
		}
		if n.snapshot.CompareAndSwap(old, v) {
			n.snapshotChanged(old, v, c)
			return v, nil
		}
	}
}

func (n *node) snapshotChanged(old, v *snapshot, c *conn) {
	if v.judge(v.ended, n.session).NeedsSentinels {
		n.sentinels.listen()
	}
	if old.runID() == "" || v.state == nil {
		return
	}
	if old.runID() != v.runID() {
		n.pool.interrupt(c)
	}
	// After a new process, a loss or a new bout of evictions, every holder renews at once.
	if old.runID() != v.runID() || old.state.LostAt != v.state.LostAt || old.state.EvictedAt+driver.DefaultLease < v.state.EvictedAt {
		n.session.listener.CheckAll()
	}
}

// readServer reads the server's condition on c, and shares what that adds to the stored state.
func (n *node) readServer(ctx context.Context, c *conn, withSlots bool) (v *snapshot, err error) {
	for attempt := 0; attempt == 0 || errors.Is(err, errOutdated) && attempt < 8; attempt++ {
		v, err = n.readServerOnce(ctx, c, withSlots)
	}
	return v, err
}

func (n *node) readServerOnce(ctx context.Context, c *conn, withSlots bool) (*snapshot, error) {
	s, v, last := n.session, &snapshot{began: time.Now()}, n.snapshot.Load()
	if !s.checked {
		return v, nil
	}
	var remembered *guard.State
	if last != nil {
		v.key, v.keyChosen, remembered = last.key, last.keyChosen, last.state
	}
	if v.key == "" || s.keys.cluster && time.Since(v.keyChosen) > monitorFor/2 {
		v.key, v.keyChosen = n.stateKey(), v.began
	}
	clock, report, saved := redis.NewTimeCmd(ctx, "time"), redis.NewStringCmd(ctx, "info"), redis.NewStringCmd(ctx, "get", v.key)
	commands, slots := redis.NewStringCmd(ctx, "info", "commandstats"), redis.NewClusterSlotsCmd(ctx, "cluster", "slots")
	// The state comes first, so that none of its counts is newer than the server's.
	c.do(ctx, n.timeout, []redis.Cmder{saved, clock, report, commands, slots}[:pick(withSlots, 5, 4)]...)
	v.ended = time.Now()
	if s.keys.cluster && isRedirect(saved.Err()) && info(report.Val()).text("role") == "master" {
		// The key's slot is leaving this node.
		v.key = s.stateKey(n, int(slot([]byte(v.key))))
		saved = redis.NewStringCmd(ctx, "get", v.key)
		c.do(ctx, n.timeout, saved)
	}
	o, err := s.readObservation(n, clock, report, info(commands.Val()))
	if errors.Is(err, driver.ErrUnsafe) {
		v.unsafe = err
		return v, nil
	} else if err != nil {
		return nil, err
	} else if err := cmp.Or(slots.Err(), saved.Err()); err != nil && !errors.Is(err, redis.Nil) {
		return nil, s.diagnose(err)
	}

	stored, text := new(guard.State), saved.Val()
	if text == "" {
		stored = nil
	} else if head := revisionLen + len(stateFormat); len(text) < head || text[revisionLen:head] != stateFormat || json.Unmarshal([]byte(text[head:]), stored) != nil {
		v.unsafe = fmt.Errorf("%w: baton's state key has a format that this version does not know: upgrade baton, or use another prefix", driver.ErrUnsafe)
		return v, nil
	}
	n.readDetails(ctx, c, v.key, o, stored, remembered)
	if remembered != nil && v.key != last.key && remembered.RunID == o.RunID {
		// The state has a new key, and was not lost.
		stored, remembered = pick(stored != nil && stored.RunID == o.RunID, stored, remembered), nil
	}
	if withSlots {
		if v.readSlots(slots.Val(), o); stored == nil || stored.Slots != o.Slots {
			change := slotChange{run: o.RunID, to: o.Slots}
			if stored != nil {
				change.from = stored.Slots
			}
			since, err := n.peerLoss.get(ctx, change, func() time.Duration { return n.sincePeersLost(ctx) })
			if err != nil {
				return nil, driver.Unavailable(err) // which says nothing about the peers
			}
			o.PeerLostAt = o.Now - since
		}
	}
	next := guard.Next(stored, remembered, o)
	v.state, v.supervised = &next, s.settings.Replicas == nil && (o.Cluster || next.Sentinels > 0)
	changed := text == "" || next.Differs(stored) || last != nil && v.key != last.key
	if v.revision = rand.Text()[:revisionLen]; !changed {
		v.revision = text[:revisionLen]
	}
	if !changed && !next.WorthSaving(stored) {
		return v, nil
	}
	encoded, _ := json.Marshal(next) // it has only strings and numbers
	save := redis.NewIntCmd(ctx, "eval", saveStateScript().source, 2, v.key, counterBeside(v.key),
		text, v.revision+stateFormat+string(encoded), pick(next.LostAt == o.LostAt, "", lossMark(&next, stored)), lossMarkAt)
	c.do(ctx, n.timeout, save)
	switch {
	case save.Err() != nil && (changed || c.socket.closed.Load()):
		return nil, s.diagnose(save.Err())
	case changed && save.Val() == 0:
		return nil, errOutdated // another client was quicker
	}
	return v, nil
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout() || errors.Is(err, errNoConnection)
}
