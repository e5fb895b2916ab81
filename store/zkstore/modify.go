package zkstore

import (
	"context"

	"github.com/batonlock/baton/driver"
)

// modify commits what plan makes of the claim's nodes, and plans again if they
// change meanwhile. k is nil unless the session knows the claim.
func (s *session) modify(k *claim, spec driver.Claim, plan func(*conn, claimNodes, *change) error) error {
	c, now, err := s.synced(k)
	if err != nil {
		return err
	}
	_, err = retryRaces(func() (struct{}, error) {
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
	_, err := call(ctx, s, s.limits.claims, func() (struct{}, error) {
		k, done := s.lockClaim(spec)
		defer done()
		var shared node
		err := s.modify(k, spec, func(c *conn, st claimNodes, ch *change) error {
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
	_, err := call(ctx, s, s.limits.claims, func() (struct{}, error) {
		return struct{}{}, s.modify(nil, spec, func(_ *conn, st claimNodes, ch *change) error {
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
