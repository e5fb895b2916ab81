package filestore

import (
	"bytes"
	"encoding/hex"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/embedded"
)

// Files in this format are on users' disks. These constants never change.
const (
	goldenQueue = "6261746f6e000001000000140000009ba9ea0ed708626f6f74c8018080a0f6f4acdbe01b0ce8aea2e58d950202480273" +
		"08686f73740e06610aff04040650023c1200b4018402f0010004025202740000000200000000000014ffffffffffffff" +
		"ffff01ffffffffffffffffff01ffffffffffffffffff0102025702750000000000000000000016ffffffffffffffffff" +
		"01ffffffffffffffffff01ffffffffffffffffff0100040274ce010275d001"
	goldenFence = "6261746f6e000001000000140000000733395cac08626f6f740a0c"
)

func sample() snapshot {
	at := func(d time.Duration) time.Time { return origin.Add(d) }
	return snapshot{
		stamp: stamp{boot: "boot", now: at(100), wall: at(1e18)},
		name:  "订单",
		queue: embedded.Queue{
			Holders: []embedded.Record{{
				Claim: driver.Claim{
					Name: "订单", ID: "H", Owner: driver.Owner{Host: "host", PID: 7, Label: "a\n\xff"},
					Mode: driver.Permit, Permits: 2, Limit: 3, Life: 40, Fixed: true, MinHold: 30, Fence: 9,
				},
				Session: "s", Since: at(90), Deadline: at(130), NotBefore: at(120),
			}},
			Waiters: []embedded.Record{
				{Claim: driver.Claim{Name: "订单", ID: "R", Mode: driver.Shared}, Session: "t", Ticket: 10, Revoked: true},
				{Claim: driver.Claim{Name: "订单", ID: "W"}, Session: "u", Ticket: 11},
			},
			Sessions: map[string]time.Time{"t": at(103), "u": at(104)},
		},
	}
}

func framed(value []byte) []byte { return append(header(value, headerSize), value...) }

func TestGoldenFormat(t *testing.T) {
	snap, fence := sample(), reservation{boot: "boot", base: 5, ceiling: 6}
	if got := hex.EncodeToString(framed(snap.encode())); got != goldenQueue {
		t.Errorf("queue is %s", got)
	}
	if got := hex.EncodeToString(framed(fence.encode())); got != goldenFence {
		t.Errorf("fence is %s", got)
	}
	value, _, _ := unframe(must(hex.DecodeString(goldenQueue)))
	if got := must(decodeSnapshot(value)); !reflect.DeepEqual(got, snap) {
		t.Errorf("decoded %+v, want %+v", got, snap)
	}
	value, _, _ = unframe(must(hex.DecodeString(goldenFence)))
	if got := must(decodeReservation(value)); got != fence {
		t.Errorf("decoded %+v, want %+v", got, fence)
	}
	if got := queueFile("abc"); got != "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad.baton-lock" {
		t.Errorf("the file of abc is %s", got)
	}
}

func TestUnknownVersionIsRefusedAndKept(t *testing.T) {
	for _, file := range []string{queueFile("n"), fenceFile} {
		s := must(New(t.TempDir()))
		newer := []byte(magic + "\x00\x02 whatever comes next")
		check(os.WriteFile(s.dir.join(file), newer, 0o600))
		session, _ := open(t, s)
		_, err := session.Acquire(t.Context(), claim("n", "A"), true)
		wantErr(t, err, driver.ErrUnsafe)
		if !strings.Contains(err.Error(), "version 2") {
			t.Errorf("%q does not name the version", err)
		}
		s.sweep(t.Context(), closingSweep)
		if !bytes.Equal(must(os.ReadFile(s.dir.join(file))), newer) {
			t.Errorf("%s was changed", file)
		}
	}
}

func FuzzDecode(f *testing.F) {
	snap := sample()
	f.Add(snap.encode())
	f.Add(framed(snap.encode()))
	f.Fuzz(func(t *testing.T, data []byte) {
		if value, offset, _ := unframe(data); value != nil && !bytes.HasPrefix(data, header(value, offset)) {
			t.Error("accepted a header that does not match its value")
		}
		_, _ = decodeReservation(data)
		if snap, err := decodeSnapshot(data); err == nil {
			if again := must(decodeSnapshot(snap.encode())); !reflect.DeepEqual(again, snap) {
				t.Errorf("%+v came back as %+v", snap, again)
			}
		}
	})
}
