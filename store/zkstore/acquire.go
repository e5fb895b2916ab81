package zkstore

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton/driver"
)

// errWrapping says that the name must empty before it takes another claim.
var errWrapping = errors.New("the name has used up its sequence numbers")

func (s *session) Acquire(ctx context.Context, spec driver.Claim, queue bool) (driver.Status, error) {
	if err := ctx.Err(); err != nil {
		return driver.Status{}, err
	}
	k, limit := s.beginAcquire(spec) // before the call, so that a Release cannot miss it
	status, err := call(ctx, s, limit, func() (driver.Status, error) {
		k.busy.Lock()
		defer k.busy.Unlock()
		status, err := retryRaces(func() (driver.Status, error) { return s.acquire(k, queue) })
		switch {
		case errors.Is(err, errWrapping):
			status, err = paused(err, 100*time.Millisecond), nil
		case queue && (errors.Is(err, errFull) || err == nil && status.Fence == 0 && s.leaveFullServer(k)):
			status, err = paused(errFull, driver.Heartbeat), nil
			if away := time.Until(k.awayUntil); away > 0 {
				status.Recheck = min(away, status.Recheck)
			}
		}
		if err == nil && status.Fence == 0 && !queue {
			if err = s.withdraw(k); err == nil {
				s.forget(k)
			}
		}
		return status, err
	})
	s.acquireEnded(k, !errors.Is(err, driver.ErrNotSent))
	return status, err
}

// paused is the status of a claim that cannot join the queue yet.
func paused(reason error, d time.Duration) driver.Status {
	return driver.Status{Ticket: math.MaxInt64, Recheck: d, Pause: d, PauseReason: reason.Error()}
}

func (s *session) acquire(k *claim, queue bool) (driver.Status, error) {
	s.mu.Lock()
	ending, handedOver := k.ending, k.handedOver
	s.mu.Unlock()
	switch {
	case k.timed: // an earlier call, which this one has waited for, was granted
		return s.confirm(k)
	case ending:
		return driver.Status{}, errGone
	case k.held:
		return s.reconfirm(k)
	case handedOver && !k.conn.ended():
		return s.grant(k)
	}

	if err := s.connect(k, queue); err != nil {
		return driver.Status{}, err
	}
	if k.unsure {
		if holds, err := s.adopt(k); err != nil {
			return driver.Status{}, err
		} else if holds {
			return s.confirm(k)
		}
	}
	if k.node.name == "" {
		n, zxid, alone, err := k.conn.enqueue(k.list.dir, k.spec)
		if err != nil {
			k.unsure = !raced(err)
			return driver.Status{}, err
		}
		k.fence = zxid
		if s.place(k, n); alone && !s.store.exhausted(n) {
			return s.grant(k)
		}
		if holders, ok := s.followNeighbour(k, queue); ok {
			return waiting(k, holders, driver.Heartbeat), nil
		}
	}
	if holders, ok := s.behindOwnHolder(k); ok && queue {
		return waiting(k, holders, driver.Heartbeat), nil
	}
	if status, ok := s.reuseListing(k); ok {
		return status, nil
	}
	return s.listQueue(k, queue)
}

// connect gives the claim a ready conn. It loses its place if its own has ended.
func (s *session) connect(k *claim, queue bool) error {
	if k.conn != nil && !k.conn.ended() {
		return k.conn.await()
	}
	var deferrable string
	if queue {
		if deferrable = k.spec.ID; time.Now().Before(k.awayUntil) {
			return errFull
		}
	}
	lease := k.spec.Life
	if k.spec.Fixed {
		lease = driver.DefaultLease // it is leased only while it waits
	}
	c, err := s.allocate(k, lease)
	if err == nil {
		err = c.awaitOrDefer(deferrable)
	}
	if err != nil {
		return err
	}
	k.unsure = k.unsure || k.node.name != ""
	k.unwatch()
	s.place(k, node{})
	s.mu.Lock()
	defer s.mu.Unlock()
	k.conn = c
	return nil
}

// adopt finds out what became of a request whose reply was lost, and reports
// whether the claim has a timed node already.
func (s *session) adopt(k *claim) (holds bool, err error) {
	now, err := k.conn.sync()
	if err != nil {
		return false, err
	}
	st, err := k.conn.find(k.spec, now)
	switch {
	case err != nil:
		return false, err
	case st.main == nil && st.min != nil:
		return false, errGone
	case st.main == nil:
		s.place(k, node{})
	case st.main.kind == timed:
		return true, nil
	case st.main.owner != k.conn.SessionID():
		return false, errors.Join(k.conn.Delete(st.main.path, anyVersion), errRaced)
	default:
		k.fence = st.main.Fence
		s.place(k, st.main.node)
	}
	k.unsure = false
	return false, nil
}

// withdraw removes the node of a claim that does not hold.
func (s *session) withdraw(k *claim) error {
	if k.node.name == "" {
		return nil
	}
	if err := unlessGone(k.conn.Delete(k.path(), anyVersion)); err != nil {
		k.unsure = true
		return err
	}
	s.place(k, node{})
	return nil
}

func (s *Store) exhausted(n node) bool { return n.seq < 0 || n.seq > s.lastSequence }

// listQueue lists the queue, and grants the claim or watches what blocks it.
func (s *session) listQueue(k *claim, queue bool) (status driver.Status, err error) {
	c, dir := k.conn, k.list.dir
	if s.store.exhausted(k.node) {
		return status, s.restartCounter(k)
	}
	nodes, err := c.queue(dir)
	if err != nil {
		return status, err
	}
	s.mu.Lock()
	k.list.listed = nodes
	s.mu.Unlock()
	if !slices.Contains(nodes, k.node) {
		k.unsure = true
		return status, errRaced
	}
	if slices.ContainsFunc(ahead(nodes, k.node), func(n node) bool { return n.id == k.spec.ID }) { // an earlier request for this claim
		k.unsure = true
		return status, errors.Join(s.withdraw(k), errRaced)
	}
	inTheWay := blockers(nodes, k.node)
	if len(inTheWay) == 0 {
		return s.grant(k)
	}

	recheck := driver.Heartbeat
	if left, found, err := c.nextExpiry(dir, ahead(nodes, k.node)); err != nil {
		return status, err
	} else if found {
		recheck = min(recheck, left)
	}
	if queue {
		if err := s.await(k, inTheWay); err != nil {
			return status, err
		}
	}
	holders, err := s.holders(k, nodes, queue)
	return waiting(k, holders, recheck), err
}

func waiting(k *claim, holders []driver.Entry, recheck time.Duration) driver.Status {
	return driver.Status{Holders: holders, Ticket: k.fence, Recheck: recheck}
}

// restartCounter removes the name's node, which succeeds once the claims ahead
// have left.
func (s *session) restartCounter(k *claim) error {
	if err := s.withdraw(k); err != nil {
		return err
	}
	now, err := k.conn.sync()
	if err == nil {
		_, err = k.conn.inspect(k.spec.Name, now) // removes what has expired
	}
	if err == nil {
		err = k.conn.Delete(k.list.dir, anyVersion)
	}
	if errors.Is(err, zk.ErrNotEmpty) {
		return errWrapping
	} else if err != nil {
		return err
	}
	return errRaced
}

// grant makes a holder of a claim that fits.
func (s *session) grant(k *claim) (driver.Status, error) {
	k.unwatch()
	if k.needsPersistentNode() {
		return s.confirm(k)
	}
	// What was read may be stale, so the deadline rests on a write: a recent one
	// of the session if there is one.
	sent := time.Now()
	// That will do if it shows that the session lasts for 60% of the lease.
	if k.conn.validUntil().Sub(sent) < min(k.spec.Life, k.conn.sessionTimeout())/5*3 {
		return s.confirm(k)
	}
	return s.granted(k, sent)
}

// reconfirm is confirm for a claim that holds already. Where its node is unchanged, that spares
// it a listing of the queue, which may be long.
func (s *session) reconfirm(k *claim) (driver.Status, error) {
	if !k.isPlainExclusive() || k.conn.ended() {
		return s.confirm(k)
	}
	sent, err := k.conn.checkUnchanged(k.path())
	if raced(err) || k.conn.ended() {
		return s.confirm(k)
	} else if err != nil {
		return driver.Status{}, err
	}
	return s.granted(k, sent)
}

func (s *session) granted(k *claim, sent time.Time) (driver.Status, error) {
	until, err := s.extend(k, sent, k.spec.Life)
	if err != nil {
		return driver.Status{}, err
	}
	return driver.Status{Grant: driver.Grant{Fence: k.fence, Until: until}}, nil
}

// confirm gives a claim that fits its full life, and its minimum hold if that has not begun.
func (s *session) confirm(k *claim) (driver.Status, error) {
	c, now, err := s.synced(k)
	if err != nil {
		return driver.Status{}, err
	}
	k.unsure = true
	grant, err := s.extendNode(c, now, k, driver.Renewal{Claim: k.spec, For: k.spec.Life}, k.spec.MinHold)
	if err == nil && k.needsPersistentNode() {
		s.countNode(c, &s.claimSweeper)
	}
	return driver.Status{Grant: grant}, err
}
