package drivertest

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/store/memstore"
)

// A flawed session has one defect, which its flaw names.
type flawed struct {
	driver.Session
	flaw string
}

func (s flawed) Acquire(ctx context.Context, c driver.Claim, queue bool) (driver.Status, error) {
	switch s.flaw {
	case "counts every claim as one permit":
		c.Permits = min(c.Permits, 1)
	case "sends a waiter that asks again to the back":
		if q, _ := s.Inspect(ctx, c.Name); len(q.Waiters) > 1 && q.Waiters[0].ID == c.ID {
			_ = s.Session.Release(ctx, c, driver.Leave{})
		}
	case "stalls once":
		if c.Name == name+":0:1" && c.Owner.Label == "claim3" {
			time.Sleep(time.Minute)
		}
	}
	status, err := s.Session.Acquire(ctx, c, queue)
	if s.flaw == "repeats fences" {
		status.Fence = min(status.Fence, 5)
	}
	return status, err
}

func (s flawed) Renew(ctx context.Context, batch []driver.Renewal) {
	if s.flaw == "does not extend" {
		batch[0].For = 0
	}
	s.Session.Renew(ctx, batch)
	if s.flaw == "renews a revoked hold" && errors.Is(batch[0].Err, driver.ErrRevoked) {
		batch[0].Err = nil
	}
}

func (s flawed) Release(ctx context.Context, c driver.Claim, how driver.Leave) error {
	how.Unused = how.Unused || s.flaw == "drops minimum holds"
	if s.flaw == "cannot release a token" && c.Life == 0 {
		return driver.ErrNotHeld
	}
	return s.Session.Release(ctx, c, how)
}

func (s flawed) Downgrade(ctx context.Context, c driver.Claim) error {
	if s.flaw == "does not downgrade" {
		return nil
	}
	return s.Session.Downgrade(ctx, c)
}

func (s flawed) Revoke(ctx context.Context, c driver.Claim, now bool) error {
	return s.Session.Revoke(ctx, c, now || s.flaw == "frees a revoked hold at once")
}

func compareFlawed(t *testing.T, h Harness, flaw string) (err error) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		open := func() driver.Session { return flawed{store.Open(deafListener{}), flaw} }
		err = compare(t.Context(), h, []driver.Session{open(), open(), open()})
	})
	return err
}

func TestComparisonCatchesBrokenStores(t *testing.T) {
	for _, flaw := range []string{
		"counts every claim as one permit", "sends a waiter that asks again to the back", "repeats fences",
		"does not extend", "renews a revoked hold", "drops minimum holds", "cannot release a token",
		"does not downgrade", "frees a revoked hold at once",
	} {
		if compareFlawed(t, Harness{}, flaw) == nil {
			t.Errorf("a store that %s passed", flaw)
		}
	}
	if compareFlawed(t, Harness{Remote: true}, "") == nil {
		t.Error("a remote store that keeps no tombstones passed")
	}
}

func TestComparisonForgivesAStall(t *testing.T) {
	if err := compareFlawed(t, Harness{}, "stalls once"); err != nil {
		t.Error(err)
	}
}
