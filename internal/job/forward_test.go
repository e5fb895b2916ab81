//go:build unix

package job

import (
	"slices"
	"syscall"
	"testing"
	"time"
)

func TestRelayPassesOnWhatTheJobMissed(t *testing.T) {
	const term, hup, cont = syscall.SIGTERM, syscall.SIGHUP, syscall.SIGCONT
	type event struct {
		ms     int
		sig    syscall.Signal
		canary bool // got it, and not the program
	}
	for name, test := range map[string]struct {
		events []event
		want   []syscall.Signal
	}{
		"program alone":     {[]event{{0, term, false}}, []syscall.Signal{term}},
		"program first":     {[]event{{0, term, false}, {50, term, true}}, nil},
		"canary first":      {[]event{{0, term, true}, {50, term, false}}, nil},
		"canary long ago":   {[]event{{0, term, true}, {5000, term, false}}, []syscall.Signal{term}},
		"another signal":    {[]event{{0, hup, true}, {1, term, false}}, []syscall.Signal{term}},
		"one of two":        {[]event{{0, term, false}, {1, term, true}, {2, term, false}}, []syscall.Signal{term}},
		"order is retained": {[]event{{0, term, false}, {1, cont, false}}, []syscall.Signal{term, cont}},
	} {
		var r signalForwarder
		var got []syscall.Signal
		pass := func(sig syscall.Signal, broadcast bool) {
			if !broadcast {
				got = append(got, sig)
			}
		}
		for _, e := range test.events {
			at := instant(time.Duration(e.ms) * time.Millisecond)
			if e.canary {
				r.noteBroadcast(e.sig, at)
			} else {
				r.add(e.sig, at, true)
			}
			r.settle(at, pass)
		}
		if next := r.settle(instant(time.Hour), pass); next != never || !slices.Equal(got, test.want) {
			t.Errorf("%s: passed on %v, want %v", name, got, test.want)
		}
	}
}
