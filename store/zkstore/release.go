package zkstore

import (
	"context"

	"github.com/batonlock/baton/driver"
)

// Release needs no heed of Leave.Unsure. It waits for the claim's earlier
// operations, and ZooKeeper runs no request of a session after a later one.
func (s *session) Release(ctx context.Context, spec driver.Claim, how driver.Leave) error {
	s.mu.Lock()
	k := s.known(spec)
	if k != nil {
		k.doomed, k.evicted = true, true
	}
	s.mu.Unlock()
	_, err := call(ctx, s, func() (struct{}, error) {
		if k != nil {
			k.busy.Lock()
			defer k.busy.Unlock()
			defer s.evictAgain(k)
			if done, err := s.releaseLease(k, how); done {
				return struct{}{}, err
			}
		}
		var outcome error
		err := s.amend(k, spec, func(_ *conn, st standing, ch *change) error {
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
		return struct{}{}, outcome
	})
	return err
}

// releaseLease is the short way, for a claim whose node is as this session left it.
func (s *session) releaseLease(k *claim, how driver.Leave) (done bool, err error) {
	if k.conn == nil {
		s.forget(k)
		return true, driver.ErrNotHeld
	}
	if k.node.name == "" || k.unsure && !k.held || how.Unused && k.lasting() || k.conn.ended() {
		return false, nil
	}
	if err := k.conn.await(); err != nil {
		return true, err
	}

	// An exclusive holder has nothing ahead, so the waiter right behind holds next.
	var ch change
	ch.delete(k.path(), 0)
	s.mu.Lock()
	next := k.next
	heir := k.heir
	if k.held && heir.name != "" && next != nil && next.node == heir && !next.doomed {
		ch.check(next.path(), 0)
	}
	s.mu.Unlock()
	if len(ch) == 1 {
		_, err = k.conn.shared.submit(ch, "")
	} else if _, err = k.conn.commit(ch); err == nil {
		s.mu.Lock()
		next.handed = next.node == heir
		s.mu.Unlock()
	}
	if err != nil {
		return !raced(err), err
	}
	s.forget(k)
	if !k.held {
		return true, driver.ErrNotHeld
	}
	return true, nil
}
