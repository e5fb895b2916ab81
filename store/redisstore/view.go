package redisstore

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// facts are what a node has said of itself. A script repeats them only when the
// caller's are out of date.
type facts struct {
	run        string // the start of its run id
	reborn     bool   // it has had another
	replicated bool
	voucher    string // of a Cluster node: see guard.lua
}

// A view is facts, in the forms that a call needs.
type view struct {
	facts
	settings string // with the session's options, as guard.lua reads them
	calm     string // the end of the calm key; empty if the guard must always run
}

var (
	noRun     = strings.Repeat("\x00", 8)
	noVoucher = strings.Repeat("\x00", 15)
)

func flag(on bool) byte {
	if on {
		return 1
	}
	return 0
}

func (s *session) newView(f facts) *view {
	b := append([]byte(f.run), flag(f.reborn))
	b = binary.BigEndian.AppendUint64(b, math.Float64bits(float64(times.Millis(s.restartGrace))))
	b = append(b, flag(!s.skipChecks), flag(s.replicas == anyReplica), flag(s.keys.cluster), flag(f.replicated))
	return &view{facts: f, settings: string(b) + s.id + s.keys.channels() + f.voucher, calm: s.calmSuffix(f)}
}

// calmSuffix has the facts in it, so that a client finds the key only if one that
// knows the same has set it.
func (s *session) calmSuffix(f facts) string {
	// What is calm under other options need not be under the default ones.
	usual := s.layout == ownLayout{} && !s.skipChecks && s.replicas == anyReplica && s.restartGrace == driver.DefaultLease
	// Outside a Cluster, a promoted replica would have the key and the same client.
	if !usual || f.run == noRun || f.replicated && !s.keys.cluster {
		return ""
	}
	return "\xffcalm" + f.run + string('0'+flag(f.reborn)+2*flag(f.replicated))
}

// learn updates the view. A new run id means a restart or a failover, after
// which every claim wants checking.
func (n *node) learn(a *answer) {
	if len(a.run) != len(noRun) || a.fence == 0 {
		return
	}
	old := n.view.Load()
	changed := old.run != noRun && a.run != old.run
	f := facts{run: a.run, reborn: old.reborn || changed, replicated: a.replicated, voucher: a.voucher}
	if !changed && f.replicated == old.replicated {
		f.voucher = cmp.Or(f.voucher, old.voucher)
	}
	if f.voucher = cmp.Or(f.voucher, noVoucher); f != old.facts && n.view.CompareAndSwap(old, n.session.newView(f)) && changed {
		n.session.listener.CheckAll()
	}
}

// scoutEvery is well within a voucher's life, which guard.lua sets.
const scoutEvery = 30 * time.Millisecond

// scout picks the call, if any, that is to fetch a new voucher while the others
// can still use the old one. Once that has run out, each of them would ask INFO.
func (n *node) scout(calls []call) int {
	if len(calls) == 1 {
		return -1
	}
	now, last := int64(clock()), n.scouted.Load()
	if now-last < int64(scoutEvery) {
		return -1
	}
	i := slices.IndexFunc(calls, func(c call) bool { return c.ops[len(c.ops)-1].kind.acquires() })
	if i < 0 || !n.scouted.CompareAndSwap(last, now) {
		return -1
	}
	return i
}

func (v *view) unvouched() *view {
	return &view{facts: v.facts, settings: v.settings[:len(v.settings)-len(noVoucher)] + noVoucher}
}
