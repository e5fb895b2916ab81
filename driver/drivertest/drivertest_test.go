package drivertest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/drivertest"
	"github.com/batonlock/baton/store/memstore"
)

// A plainStore has exclusive locks and nothing else.
type plainStore struct{ driver.Store }

func (s plainStore) Open(l driver.Listener) driver.Session { return plainSession{s.Store.Open(l)} }

type plainSession struct{ driver.Session }

func (s plainSession) Acquire(ctx context.Context, c driver.Claim, _ bool) (driver.Status, error) {
	if c.Mode != driver.Exclusive {
		return driver.Status{}, driver.ErrUnsupported
	}
	c.Owner = driver.Owner{}
	status, err := s.Session.Acquire(ctx, c, false)
	status.Recheck = 100 * time.Millisecond
	return status, err
}

func (plainSession) Downgrade(context.Context, driver.Claim) error { return driver.ErrUnsupported }

func TestStoreThatLacksAllItMayLackPasses(t *testing.T) {
	drivertest.Run(t, drivertest.Harness{
		NewStore: func(*testing.T) driver.Store { return plainStore{memstore.New()} },
		Wrap:     synctest.Test,
		MinLease: 5 * time.Second,
		NoShared: true, NoPermits: true, NoOrder: true, NoDetails: true,
	})
}
