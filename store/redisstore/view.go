package redisstore

import (
	"cmp"
	"encoding/binary"
	"math"
	"strings"

	"github.com/batonlock/baton/driver"
)

// A view is what a node last said of itself. guard.lua describes its fields.
type view struct {
	run        string // the start of its run id
	reborn     bool   // it has had another
	replicated bool
	voucher    string
	calm       bool   // its last word on the guard was that nothing is amiss
	calmKey    string // set if a lone acquire may then skip the guard
	settings   string // all that, and the session's options, as the guard reads them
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

func (n *node) newView(v view) *view {
	s := n.session
	b := append([]byte(v.run), flag(v.reborn))
	b = binary.BigEndian.AppendUint64(b, math.Float64bits(float64(millis(s.restartGrace))))
	b = append(b, flag(!s.skipChecks), flag(s.replicas == anyReplica), flag(s.keys.cluster))
	v.settings = string(b) + s.id + s.keys.channels() + v.voucher
	// What is calm under other options need not be under the default ones.
	usual := s.layout == ownLayout{} && !s.keys.cluster && !s.skipChecks && s.replicas == anyReplica && s.restartGrace == driver.DefaultLease
	if usual && v.calm {
		v.calmKey = s.keys.calm(v.run)
	}
	return &v
}

// learn updates the view. A new run id means a restart or a failover, after
// which every claim wants checking.
func (n *node) learn(a *answer) {
	old := n.view.Load()
	run := cmp.Or(a.run, old.run) // a bare fence comes from the same server, with no replicas
	calm := a.gate == "" && a.replicas == 0
	if len(run) != len(noRun) || a.fence == 0 || run == old.run && old.replicated == (a.replicas > 0) && a.voucher == "" && old.calm == calm {
		return
	}
	changed := old.run != noRun && run != old.run
	next := n.newView(view{run: run, reborn: old.reborn || changed, replicated: a.replicas > 0, calm: calm, voucher: cmp.Or(a.voucher, noVoucher)})
	if n.view.CompareAndSwap(old, next) && changed {
		n.session.listener.CheckAll()
	}
}
