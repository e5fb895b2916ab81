package zkstore

import (
	"context"
	"time"

	"github.com/batonlock/baton/driver"
)

// Release needs no heed of Leave.Unsure. It waits for the claim's earlier
// operations, and ZooKeeper runs no request of a session after a later one.
func (s *session) Release(ctx context.Context, spec driver.Claim, how driver.Leave) error {
	s.mu.Lock()
	k := s.known(spec)
	if k != nil {
		k.ending = true
		k.calls++
		defer s.releaseEnded(k)
	}
	s.mu.Unlock()
	_, err := call(ctx, s, s.limits.claims, func() (struct{}, error) {
		if k != nil {
			k.busy.Lock()
			defer k.busy.Unlock()
			if done, err := s.releaseLease(k, how); done {
				return struct{}{}, err
			}
		}
		var outcome error
		err := s.modify(k, spec, func(_ *conn, st claimNodes, ch *change) error {
			if outcome = st.usable(); !st.holds() {
				outcome = driver.ErrNotHeld
			}
			ch.deleteAll(st.main)
			if how.Unused {
				ch.deleteAll(st.min)
			}
			return nil
		})
		if err != nil {
			return struct{}{}, err
		}
		s.forget(k)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.pruner.left[spec.Name] = time.Now()
		return struct{}{}, outcome
	})
	return err
}

// releaseEnded leaves a claim that is still there to tidy.
func (s *session) releaseEnded(k *claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k.calls--
}

// releaseLease is the short way, for a claim whose node is as this session left it.
func (s *session) releaseLease(k *claim, how driver.Leave) (done bool, err error) {
	// A claim that never connected, or has left a full server, has nothing there, unless
	// it is the resend of an Acquire that made a timed node.
	if (k.conn == nil || k.backoffs > 0 && k.node.name == "" && !k.unsure) && (!how.Unsure || !k.needsPersistentNode()) {
		s.forget(k)
		return true, driver.ErrNotHeld
	}
	// The claim must be looked up by its id if its node is in doubt, it may have a minimum
	// node to delete too, or its ZooKeeper session has ended.
	if k.node.name == "" || k.unsure && !k.held || how.Unused && k.needsPersistentNode() || k.conn.ended() {
		return false, nil
	}
	if err := k.conn.await(); err != nil {
		return true, err
	}

	var ch change
	ch.delete(k.path(), 0)
	s.mu.Lock()
	_, next := k.neighbours()
	var successor node // the node of next, if no other is in between
	if next != nil && next.following && !next.ending && next.predecessorSeq == k.node.seq && k.isPlainExclusive() {
		successor = next.node
	}
	s.mu.Unlock()
	// An exclusive holder has nothing ahead, so the waiter right behind holds next.
	if k.held && successor.name != "" {
		ch.check(k.list.dir+"/"+successor.name, 0)
		_, err = k.conn.commit(ch)
	} else {
		_, err = k.conn.shared.submit(ch, "")
	}
	if err != nil {
		return !raced(err), err
	}
	s.mu.Lock()
	if successor.name != "" && next.node == successor {
		next.handedOver, next.predecessorSeq = k.held, k.predecessorSeq
	}
	s.mu.Unlock()
	s.forget(k)
	if !k.held {
		return true, driver.ErrNotHeld
	}
	return true, nil
}
