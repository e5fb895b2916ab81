package queue_test

import (
	"fmt"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/queue"
)

// One hand-over, in a store that keeps each queue as bytes.
func Example() {
	var (
		row     []byte
		counter int64
		clock   = time.Unix(0, 0)
	)
	update := func(step func(*queue.Tx)) {
		var q queue.Queue
		if row != nil {
			if err := q.UnmarshalBinary(row); err != nil {
				panic(err)
			}
		}
		tx := queue.Tx{Queue: &q, Now: clock, Next: func() int64 {
			counter++
			return counter
		}}
		step(&tx)
		if row = nil; q.Expiry().After(clock) {
			row, _ = q.AppendBinary(nil)
		}
		for _, n := range tx.Notices {
			fmt.Printf("tell %s: %s has fence %d\n", n.Session, n.ID, n.Fence)
		}
	}

	update(func(tx *queue.Tx) {
		status, _ := tx.Acquire("web-1", driver.Claim{Name: "job", ID: "A", Life: time.Minute}, true)
		fmt.Println("A has fence", status.Fence)
	})
	update(func(tx *queue.Tx) {
		status, _ := tx.Acquire("web-2", driver.Claim{Name: "job", ID: "B", Life: time.Minute}, true)
		fmt.Println("B waits for", status.Holders[0].ID, "and asks again in", status.Recheck)
	})
	update(func(tx *queue.Tx) { _ = tx.Release("web-1", "A", driver.Leave{}) })

	clock = clock.Add(driver.WaiterLife) // B never confirms its grant
	update(func(tx *queue.Tx) { tx.Inspect() })
	fmt.Println("the row is gone:", row == nil)
	// Output:
	// A has fence 1
	// B waits for A and asks again in 900ms
	// tell web-2: B has fence 3
	// the row is gone: true
}
