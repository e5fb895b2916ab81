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
		err = k.conn.Delete(k.path(), 0)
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

func (ch *change) deleteAll(items ...*item) {
	for _, it := range items {
		if it != nil {
			ch.delete(it.path, it.version)
		}
	}
}

// amend commits what plan makes of the claim's nodes, and plans again if they
// change meanwhile. k is nil unless the session knows the claim.
func (s *session) amend(k *claim, spec driver.Claim, plan func(*conn, standing, *change) error) error {
	c, now, err := s.synced(k)
	if err != nil {
		return err
	}
	_, err = settle(func() (struct{}, error) {
		var ch change
		st, err := c.find(spec, now)
		if err == nil {
			err = plan(c, st, &ch)
		}
		if err == nil && len(ch) > 0 {
			_, err = c.commit(ch)
		}
		return struct{}{}, err
	})
	return err
}

func (s *session) Downgrade(ctx context.Context, spec driver.Claim) error {
	_, err := call(ctx, s, func() (struct{}, error) {
		k, done := s.seize(spec)
		defer done()
		var shared node
		err := s.amend(k, spec, func(c *conn, st standing, ch *change) error {
			if err := st.usable(); err != nil {
				return err
			}
			main := st.main
			if shared = main.node; main.mode != driver.Exclusive {
				return nil
			}
			kind, rec := main.kind, main.record
			if kind == leased && main.owner != c.SessionID() {
				kind, rec.Span = timed, rec.Life
			}
			shared = c.replace(ch, st.dir, main, kind, driver.Shared, rec)
			if st.min != nil {
				c.replace(ch, st.dir, st.min, minimum, driver.Shared, st.min.record)
			}
			return nil
		})
		if err == nil && k != nil && shared.kind == leased {
			s.place(k, shared)
		}
		return struct{}{}, err
	})
	return err
}

func (s *session) Revoke(ctx context.Context, spec driver.Claim, now bool) error {
	_, err := call(ctx, s, func() (struct{}, error) {
		return struct{}{}, s.amend(nil, spec, func(_ *conn, st standing, ch *change) error {
			ch.deleteAll(st.min)
			switch main := st.main; {
			case !st.holds():
			case now || main.Fixed:
				ch.deleteAll(main)
			case !main.Revoked:
				main.Revoked = true
				ch.set(main.path, main.encode(), main.version)
			}
			return nil
		})
	})
	return err
}
