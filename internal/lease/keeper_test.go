package lease

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batonlock/baton/driver"
)

func TestLeaseEndsOnTimeThoughItsKeeperIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := NewKeeper(context.Background(), Config{Ended: func(*Lease, error) {}})
		var l Lease
		now := time.Now()
		if err := k.Start(&l, &Grant{Terms: Terms{Life: time.Second}, Claim: driver.Claim{Life: time.Second}, Sent: now, Until: now.Add(time.Second)}, nil); err != nil {
			t.Fatal(err)
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		k.timer.Stop()
		time.Sleep(l.Left() - 1)
		if err := l.Err(); err != nil {
			t.Fatalf("before its end: %v", err)
		}
		time.Sleep(time.Nanosecond)
		if err := l.Err(); !errors.Is(err, ErrUnrenewed) || time.Since(now) >= time.Second {
			t.Fatalf("got %v after %v", err, time.Since(now))
		}
	})
}

func TestShortAnswersSetOffNoStreamOfRenewals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const grace = 2 * time.Second
		var renewals atomic.Int32
		k := NewKeeper(context.Background(), Config{
			Ended: func(*Lease, error) {}, Probe: func(context.Context) {},
			Renew: func(_ context.Context, batch []driver.Renewal) {
				renewals.Add(1)
				batch[0].Until = time.Now().Add(grace)
			},
		})
		defer k.Close()
		now, life := time.Now(), driver.DefaultLease
		if err := k.Start(new(Lease), &Grant{Terms: Terms{Life: life, Grace: grace}, Claim: driver.Claim{Life: life}, Sent: now, Until: now.Add(life)}, nil); err != nil {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Second)
		if n := renewals.Load(); n > 200 {
			t.Fatalf("%d renewals in 10 s", n)
		}
	})
}
