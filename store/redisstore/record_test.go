package redisstore

import (
	"strings"
	"testing"
	"time"

	"github.com/batonlock/baton/driver"
)

func FuzzRecordKeepsAnyOwner(f *testing.F) {
	f.Add("web-1", "tab\tline\n\"quote\" 订单", uint8(2), uint32(15000))
	f.Fuzz(func(t *testing.T, host, label string, mode uint8, life uint32) {
		want := driver.Claim{
			Name: "n", ID: strings.Repeat("A", 26), Owner: driver.Owner{Host: host, PID: 7, Label: label},
			Mode: driver.Mode(mode % 3), Life: time.Duration(life) * time.Millisecond, Fixed: life%2 == 1, Fence: 9,
		}
		if want.Mode == driver.Permit {
			want.Permits, want.Limit = 2, 5
		}
		got := parseHolders("n", string(appendRecord(nil, &want, "SESSION234"))+"\t9\t1\t0\t0", 0)
		if len(got) != 1 || got[0].Claim != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func FuzzStoredValue(f *testing.F) {
	f.Add("baton1 ID S p1/2 l5 0 1 \"h\" \"\"\t5\t9\t0\t1\nbaton1 ID S x t5 0 1 \"h\" \"\"\t5")
	f.Fuzz(func(t *testing.T, value string) {
		q := parseQueue("n", fields{int64(1), int64(5), value, []any{"S", "-9", value, "1"}})
		for _, e := range q.Holders {
			if e.Left < 0 || e.Age < 0 || e.MinHold < 0 || !e.Foreign && !strings.Contains(value, "baton1 ") {
				t.Errorf("got %+v", e)
			}
		}
	})
}

func TestSlotMatchesRedis(t *testing.T) {
	// The first is the check value in the Cluster specification.
	for key, want := range map[string]uint16{"123456789": 0x31C3, "a{123456789}b": 0x31C3, "foo": 12182} {
		if got := slot([]byte(key)); got != want {
			t.Errorf("slot(%q) = %d, want %d", key, got, want)
		}
	}
	for want, tag := range slotTags() {
		if got := slot([]byte("prefix" + tag + "{other}")); int(got) != want {
			t.Fatalf("tag %s is in slot %d, want %d", tag, got, want)
		}
	}
}
