package redisstore

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/internal/detach"
	"github.com/batonlock/baton/store/redisstore/internal/guard"
)

// A slotRange is inclusive.
type slotRange struct{ first, last int }

// A slotChange is from one checksum of a process's slots to another.
type slotChange struct {
	run      string
	from, to uint32
}

// stateKey is session.stateKey for the node's last slot.
func (n *node) stateKey() string {
	key, _ := n.lastSlotKey.get(context.Background(), struct{}{}, func() string { return n.session.stateKey(n, slotCount) })
	return key
}

// covers reports whether the node had the operation's slot when it was observed.
func (v *snapshot) covers(o *op) bool {
	return v.slots == nil || slices.ContainsFunc(v.slots, func(r slotRange) bool { return r.first <= o.slot && o.slot <= r.last })
}

// readSlots adds a reply of CLUSTER SLOTS to a snapshot and its observation. The node is the one that
// has the state's key.
func (v *snapshot) readSlots(reply []redis.ClusterSlot, o *guard.Observation) {
	byPrimary, self, own := map[string][]slotRange{}, "", int(slot([]byte(v.key)))
	for _, r := range reply {
		id := r.Nodes[0].ID + r.Nodes[0].Addr
		if byPrimary[id] = append(byPrimary[id], slotRange{r.Start, r.End}); r.Start <= own && own <= r.End {
			self = id
		}
	}
	v.slots = byPrimary[self]
	slices.SortFunc(v.slots, func(a, b slotRange) int { return a.first - b.first })
	o.Slots, o.Primaries = crc32.ChecksumIEEE(fmt.Append(nil, v.slots)), len(byPrimary)
}

// sincePeersLost returns how long ago another primary last lost data. A slot that comes from there
// carries no sign of that. A primary that cannot be observed may have lost some just now.
func (n *node) sincePeersLost(ctx context.Context) time.Duration {
	s := n.session
	primaries, err := detach.Call(ctx, readLimit, func() ([]*redis.Client, error) { return s.primaries(ctx) })
	ages := make([]time.Duration, len(primaries))
	var looks sync.WaitGroup
	for i, rdb := range primaries {
		looks.Go(func() {
			if rdb == n.rdb {
				ages[i] = guard.MaxPause
			} else if v, err := s.nodeOf(rdb).observeAsPeer(ctx); err == nil && v.state != nil {
				ages[i] = v.state.SinceLoss()
			}
		})
	}
	looks.Wait()
	return slices.Min(append(ages, pick(err == nil, guard.MaxPause, 0)))
}

// observeAsPeer leaves the node's own slots alone, so that two nodes do not ask each other for ever.
func (n *node) observeAsPeer(ctx context.Context) (*snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	c, err := dial(ctx, n.rdb.Options())
	if err != nil {
		return nil, err
	}
	defer c.close()
	return n.readServer(ctx, c, false)
}
