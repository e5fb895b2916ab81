package main

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

// promotion is counted for each fault after which another server is the primary.
const promotion = "promotion"

// A shard is one primary and its replicas.
type shard struct {
	primary       func() *testenv.Node
	awaitFailover func(old *testenv.Node) *testenv.Node
	failover      func()
}

// replicated is a deployment whose shards fail over.
type replicated struct {
	*testenv.Deployment
	replicas int
	anyShard func(dice) shard
}

func (d replicated) faults(extra ...fault) []fault {
	onShard := func(name string, inject func(r *run, rng dice, s shard, primary *testenv.Node)) fault {
		return fault{name, func(r *run, rng dice) {
			s := d.anyShard(rng)
			primary := s.primary()
			if inject(r, rng, s, primary); s.primary() != primary {
				r.count(promotion)
			}
		}}
	}
	crash := func(s shard, primary *testenv.Node) {
		primary.Kill()
		s.awaitFailover(primary)
		primary.Start()
	}
	faults := append(redisFaults(func(_ *run, rng dice) (*testenv.Redis, *testenv.Proxy) {
		primary := d.anyShard(rng).primary()
		return primary.Redis, primary.Proxy
	}),
		onShard("failover", func(_ *run, _ dice, s shard, _ *testenv.Node) { s.failover() }),
		onShard("crash", func(_ *run, _ dice, s shard, primary *testenv.Node) { crash(s, primary) }),
		onShard("crash-lagging", func(_ *run, rng dice, s shard, primary *testenv.Node) {
			for _, replica := range d.Replicas(primary) {
				d.LagReplication(replica, rng.between(20*time.Millisecond, 400*time.Millisecond))
			}
			rng.sleep(time.Second, 2*time.Second)
			crash(s, primary)
		}),
		onShard("crash-unreplicated", func(r *run, rng dice, s shard, primary *testenv.Node) {
			r.rollBack(func() {
				d.CutReplication(pick(rng, d.Replicas(primary)))
				rng.sleep(300*time.Millisecond, 2*time.Second)
				crash(s, primary)
			})
		}),
		// The primary goes on alone, first with renewals and after a lease with grants too.
		onShard("crash-stale", func(r *run, rng dice, s shard, primary *testenv.Node) {
			r.rollBack(func() {
				for _, replica := range d.Replicas(primary) {
					d.CutReplication(replica)
				}
				alone := pick(rng, []time.Duration{shortLease, driver.DefaultLease + 5*time.Second})
				rng.sleep(alone, alone+8*time.Second)
				crash(s, primary)
			})
		}),
		onShard("freeze-replica", func(_ *run, rng dice, _ shard, primary *testenv.Node) {
			freezeReplica(rng, pick(rng, d.Replicas(primary)).Redis)
		}),
		onShard("cut-replica", func(_ *run, rng dice, _ shard, primary *testenv.Node) {
			d.CutReplication(pick(rng, d.Replicas(primary)))
			stall(rng)
		}),
		onShard("depose", func(_ *run, rng dice, s shard, primary *testenv.Node) {
			d.Isolate(primary)
			s.awaitFailover(primary)
			rng.sleep(time.Second, 2*shortLease)
		}),
		onShard("restart", func(r *run, _ dice, _ shard, primary *testenv.Node) { r.restartEmpty(primary.Redis) }),
		onShard("restart-replica", func(r *run, rng dice, _ shard, primary *testenv.Node) {
			r.restartEmpty(pick(rng, d.Replicas(primary)).Redis)
		}),
	)
	faults = append(faults, extra...)
	for i, f := range faults {
		faults[i].inject = func(r *run, rng dice) {
			d.awaitWhole(r)
			f.inject(r, rng)
			d.Heal()
		}
	}
	return faults
}

// awaitWhole waits until every primary has all of its replicas in step.
func (d replicated) awaitWhole(r *run) {
	testenv.Eventually(r.t, recoveryLimit, "every primary to have its replicas", func() bool {
		time.Sleep(100 * time.Millisecond)
		return !slices.ContainsFunc(d.Nodes, func(n *testenv.Node) bool {
			if n.Info("role") != "master" {
				return n.Info("master_link_status") != "up"
			}
			for i := range d.replicas {
				if !strings.Contains(n.Info("slave"+strconv.Itoa(i)), "state=online") {
					return true
				}
			}
			return false
		})
	})
}

// askForFailover starts a planned failover, and gives it time to end. Soon after
// another one the sentinels may abort it, which is as good a fault.
func askForFailover(t testenv.T, s *testenv.Sentinel) {
	testenv.Eventually(t, recoveryLimit, "a sentinel to start a failover", func() bool {
		return s.Sentinels[0].Client().Do(context.Background(), "sentinel", "failover", testenv.MasterName).Err() == nil
	})
	time.Sleep(4 * time.Second)
}

// moveSlot moves a slot to another primary, a key at a time.
func moveSlot(c *testenv.Cluster, slot int, rng dice) {
	from := c.Primary(slot)
	others := slices.DeleteFunc(slices.Clone(c.Nodes), func(n *testenv.Node) bool { return n == from || n.Info("role") != "master" })
	move := c.BeginMove(slot, pick(rng, others))
	for range 3 {
		rng.sleep(0, 700*time.Millisecond)
		move.MoveKey()
	}
	move.Finish()
}
