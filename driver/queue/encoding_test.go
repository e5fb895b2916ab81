package queue

import (
	"encoding/hex"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/batonlock/baton/driver"
)

// Queues in this encoding are on users' disks. These constants never change.
const (
	golden = "0ce8aea2e58d950202480273" +
		"08686f73740e06610aff04040650023c1200b4018402f0010004025202740000000200000000000014ffffffffffffff" +
		"ffff01ffffffffffffffffff01ffffffffffffffffff0102025702750000000000000000000016ffffffffffffffffff" +
		"01ffffffffffffffffff01ffffffffffffffffff0100040274ce010275d001"
	goldenTombstone = "020258d201"
)

func at(nanoseconds int64) time.Time { return time.Unix(0, nanoseconds) }

func sample() *Queue {
	q := &Queue{Name: "订单", Holders: []Record{{
		Claim: driver.Claim{
			Name: "订单", ID: "H", Owner: driver.Owner{Host: "host", PID: 7, Label: "a\n\xff"},
			Mode: driver.Permit, Permits: 2, Limit: 3, Life: 40, Fixed: true, MinHold: 30, Fence: 9,
		},
		Session: "s", Since: at(90), Deadline: at(130), NotBefore: at(120),
	}}}
	q.waiters.add(Record{Claim: driver.Claim{Name: "订单", ID: "R", Mode: driver.Shared}, Session: "t", Ticket: 10, Revoked: true})
	q.waiters.add(Record{Claim: driver.Claim{Name: "订单", ID: "W"}, Session: "u", Ticket: 11})
	q.sessions.set("t", at(103))
	q.sessions.set("u", at(104))
	return q
}

func (l *waitList) records() (records []Record) {
	for _, w := range l.list {
		records = append(records, w.Record)
	}
	return records
}

func sameQueue(a, b *Queue) bool {
	return a.Name == b.Name && slices.Equal(a.Holders, b.Holders) &&
		slices.Equal(a.waiters.records(), b.waiters.records()) && len(a.waiters.byID) == len(b.waiters.byID) &&
		slices.Equal(a.sessions.list, b.sessions.list) && slices.Equal(a.tombstones.list, b.tombstones.list)
}

func TestGoldenEncoding(t *testing.T) {
	buried := sample()
	buried.tombstones.set("X", at(105))
	for want, q := range map[string]*Queue{golden: sample(), golden + goldenTombstone: buried} {
		data, _ := q.AppendBinary(nil)
		if got := hex.EncodeToString(data); got != want {
			t.Errorf("encoded as %s", got)
		}
		var back Queue
		if err := back.UnmarshalBinary(data); err != nil || !sameQueue(&back, q) {
			t.Errorf("decoded as %+v, with error %v", back, err)
		}
	}
}

func TestTruncatedEncodingIsRefused(t *testing.T) {
	data, _ := hex.DecodeString(golden)
	for n := range data {
		if q := sample(); q.UnmarshalBinary(data[:n]) == nil || !sameQueue(q, &Queue{}) {
			t.Errorf("the first %d bytes gave %+v", n, q)
		}
	}
}

// Each record that is decoded allocates, so allocations count them.
func TestHandOverDoesNotDecodeTheOtherWaiters(t *testing.T) {
	const waiters = 1000
	var ours, theirs Queue
	tx := Tx{Queue: &theirs, Now: at(1), Next: func() int64 { return 1 }}
	joined := 0
	join := func() {
		_, _ = tx.Acquire(strconv.Itoa(joined), driver.Claim{Name: "n", ID: strconv.Itoa(joined), Life: time.Hour}, true)
		joined++
	}
	for range waiters {
		join()
	}
	var data []byte
	allocations := testing.AllocsPerRun(20, func() {
		join()
		_ = tx.Release("session", strconv.Itoa(joined-waiters/2), driver.Leave{})
		_ = tx.Release("session", theirs.Holders[0].Claim.ID, driver.Leave{})
		data, _ = theirs.AppendBinary(data[:0])
		_ = ours.UnmarshalBinary(data)
	})
	if allocations > waiters/10 || !sameQueue(&ours, &theirs) {
		t.Errorf("a hand-over made %v allocations; decoded correctly: %v", allocations, sameQueue(&ours, &theirs))
	}
}

func FuzzUnmarshalBinary(f *testing.F) {
	seed, _ := hex.DecodeString(golden + goldenTombstone)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		var fresh, used Queue
		_ = used.UnmarshalBinary(seed)
		err, errUsed := fresh.UnmarshalBinary(data), used.UnmarshalBinary(data)
		if (err == nil) != (errUsed == nil) || !sameQueue(&fresh, &used) {
			t.Fatalf("decoded as %+v (%v), but over another queue as %+v (%v)", fresh, err, used, errUsed)
		}
		data, _ = fresh.AppendBinary(nil)
		if err := used.UnmarshalBinary(data); err != nil || !sameQueue(&fresh, &used) {
			t.Fatalf("%+v came back as %+v (%v)", fresh, used, err)
		}
		(&Tx{Queue: &fresh, Now: at(100), Next: func() int64 { return 1 }}).Inspect()
	})
}
