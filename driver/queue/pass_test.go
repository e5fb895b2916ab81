package queue_test

import (
	"errors"
	"testing"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/queue"
)

// A store may keep a holder in the way after it has let go, as PostgreSQL does for a transaction.
func TestLatePassDoesNotReviveAHolderThatLetGo(t *testing.T) {
	tx := queue.Tx{Queue: new(queue.Queue), Now: time.Now(), Next: func() int64 { return 1 }}
	c := driver.Claim{Name: "a", ID: "A", Life: time.Hour, Fence: 1}
	_, err := tx.Acquire("s", c, false)
	tx.Queue.Holders[0].NotBefore = tx.Now.Add(time.Second)
	if err := errors.Join(err, tx.Release("s", c.ID, driver.Leave{})); err != nil {
		t.Fatal(err)
	}
	if _, err := tx.Pass("s", driver.Pass{Name: c.Name, Holder: c}); !errors.Is(err, driver.ErrLost) || tx.Queue.Expiry().Sub(tx.Now) != time.Second {
		t.Errorf("got %v, and a lock that is taken for %v", err, tx.Queue.Expiry().Sub(tx.Now))
	}
}
