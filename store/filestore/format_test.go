package filestore

import (
	"bytes"
	"encoding/hex"
	"os"
	"strings"
	"testing"

	"github.com/batonlock/baton/driver"
)

// Files in this format are on users' disks. These constants never change.
const (
	goldenQueue = "6261746f6e000001000000140000009ba9ea0ed708626f6f74c8018080a0f6f4acdbe01b0ce8aea2e58d950202480273" +
		"08686f73740e06610aff04040650023c1200b4018402f0010004025202740000000200000000000014ffffffffffffff" +
		"ffff01ffffffffffffffffff01ffffffffffffffffff0102025702750000000000000000000016ffffffffffffffffff" +
		"01ffffffffffffffffff01ffffffffffffffffff0100040274ce010275d001"
	goldenFence = "6261746f6e000001000000140000000733395cac08626f6f740a0c"
)

func goldenValue(file string) []byte {
	return must(hex.DecodeString(file))[headerSize:]
}

func framed(value []byte) []byte { return append(encodeHeader(value, headerSize), value...) }

func TestGoldenFormat(t *testing.T) {
	// The tests of driver/queue check each field of the same queue.
	var snap snapshot
	check(snap.decode(goldenValue(goldenQueue)))
	if want := (stamp{boot: "boot", now: origin.Add(100), wall: origin.Add(1e18)}); snap.stamp != want || snap.queue.Name != "订单" {
		t.Errorf("decoded %+v", snap)
	}
	if got := hex.EncodeToString(framed(snap.appendTo(nil))); got != goldenQueue {
		t.Errorf("queue is %s", got)
	}
	fence := reservation{boot: "boot", base: 5, ceiling: 6}
	if got := hex.EncodeToString(framed(fence.encode())); got != goldenFence {
		t.Errorf("fence is %s", got)
	}
	if got := must(decodeReservation(goldenValue(goldenFence))); got != fence {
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
	f.Add(goldenValue(goldenQueue))
	f.Add(framed(goldenValue(goldenQueue)))
	f.Fuzz(func(t *testing.T, data []byte) {
		if h, _ := decodeHeader(data); h.matches(data[min(len(data), headerSize):]) && !bytes.HasPrefix(data, encodeHeader(data[headerSize:], int(h.offset))) {
			t.Error("accepted a header that does not match its value")
		}
		_, _ = decodeReservation(data)
		_ = new(snapshot).decode(data)
	})
}
