package main

import (
	"errors"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

func TestMain(m *testing.M) {
	serveIfClient()
	os.Exit(m.Run())
}

func TestShortRun(t *testing.T) {
	t.Parallel()
	// A few seconds have room for few faults, so these keep to the gravest.
	gravest := map[string]string{
		"standalone": "pause,kill,drop-reply,restart,flush,replace",
		"redisson":   "pause,kill,drop-reply,restart",
		"replica":    "pause,kill,failover",
		"sentinel":   "pause,kill,crash-unreplicated",
		"sentinel2":  "pause,kill,crash-lagging",
		"cluster":    "pause,kill,crash,move-slot",
		"quorum":     "pause,kill,crash,cut-server,cut-majority",
		"postgres":   "pause,kill,crash,drop-reply",
		"zookeeper":  "pause,kill,drop-reply,crash-leader,isolate-leader",
	}
	// More runs at once leave each too little time for its holds.
	running := make(chan struct{}, 2*runtime.NumCPU())
	for name := range topologies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			running <- struct{}{}
			defer func() { <-running }()
			c, err := parseFlags([]string{"-topology", name, "-faults", gravest[name], "-seed", "1", "-duration", "10s"})
			if err != nil {
				t.Fatal(err)
			}
			result := torture(t.Context(), t, c)
			if t.Log(result); result.err != nil || result.faults == 0 || name == "file" && result.extended == 0 {
				t.Fail()
			}
		})
	}
}

func TestOrderWithoutFaults(t *testing.T) {
	t.Parallel()
	c, err := parseFlags([]string{"-faults", "none", "-seed", "1", "-duration", "5s"})
	if err != nil {
		t.Fatal(err)
	}
	if result := torture(t.Context(), t, c); result.err != nil {
		t.Error(result)
	}
}

func TestOvertakingIsCaught(t *testing.T) {
	const ms = time.Millisecond
	for later, want := range map[time.Duration]error{60 * ms: nil, 100 * ms: errOvertaken} {
		err := checkOrder([]hold{{Name: hotName, Asked: 1, From: 300 * ms}, {Name: hotName, Client: 1, Asked: later, From: 200 * ms, Lag: 5 * ms}})
		if !errors.Is(err, want) {
			t.Errorf("overtaken by a caller that came %v later: got %v, want %v", later, err, want)
		}
	}
}

// Each fault makes an overlap with its guard off, and none with the guard on.
func TestCatchesAGuardSwitchedOff(t *testing.T) {
	t.Parallel()
	pair := topology{allModes, true, startPair}
	for name, test := range map[string]struct {
		topology      topology
		fault, params string
		want          error
	}{
		"restart-guard-off": {topologies["standalone"], "restart-cut", "restart_grace=0", errOverlap},
		"restart-guard-on":  {topologies["standalone"], "restart-cut", "", nil},
		"wait-off":          {pair, "promote", "replicas=0", errOverlap},
		"wait-on":           {pair, "promote", "", nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			result := torture(t.Context(), t, config{
				name: name, topology: test.topology, params: test.params, faults: []string{test.fault},
				workload: hogging, seed: 1, duration: 5 * time.Second, out: t.TempDir(),
			})
			if t.Log(result); !errors.Is(result.err, test.want) || result.faults != 1 {
				t.Errorf("want %v after one fault", test.want)
			}
		})
	}
}

// startPair is a primary and a replica that are failed over by hand, so that the
// holder is sure to stay on the deposed primary while its rivals move on.
func startPair(t testenv.T) stage {
	primary := testenv.StartRedis(t)
	link := testenv.StartProxy(t, primary.Addr)
	replica := testenv.StartReplica(t, link.Addr)
	current := primary
	promote := func(r *run, _ dice) {
		holder, began := r.history.lastHolder(longName), now()
		link.Blackhole()
		r.command(replica, "replicaof", "no", "one")
		current = replica
		for i := range r.clients {
			if i != holder {
				r.respawn(i)
			}
		}
		testenv.Eventually(t, recoveryLimit, "a rival to hold", func() bool { return r.history.grantedSince(began) })
		time.Sleep(2 * time.Second)
		r.respawn(holder)
	}
	return stage{func(int) string { return current.URL() }, []fault{{"promote", promote}}}
}

func TestRunFailsOnAStoreThatNoClientCanOpen(t *testing.T) {
	t.Parallel()
	c, err := parseFlags([]string{"-store", "file://" + t.TempDir(), "-params", "unknown=1"})
	if err != nil {
		t.Fatal(err)
	}
	if err := torture(t.Context(), t, c).err; !errors.Is(err, errStuck) || !errors.Is(err, errIdle) {
		t.Errorf("got %v, want no progress and too few holds", err)
	}
}

func TestBadFlags(t *testing.T) {
	for args, want := range map[string]string{
		"-topology ring":              "unknown topology",
		"-topology file -store local": "not both",
		"-duration 0":                 "positive",
		"cluster":                     "unexpected argument",
	} {
		if _, err := parseFlags(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
