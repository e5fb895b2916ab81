package lease

import (
	"context"
	"errors"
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
