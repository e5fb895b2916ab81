package main

import (
	"strings"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

// startReplica is a primary and a replica behind one address, as managed services have them.
func startReplica(t testenv.T) stage {
	primary := testenv.StartRedis(t)
	replica := testenv.StartReplica(t, primary.Addr)
	address := testenv.StartProxy(t, primary.Addr)
	awaitReplica := func() {
		testenv.Eventually(t, recoveryLimit, "the replica to be in step", func() bool {
			return replica.Info("master_link_status") == "up" && strings.Contains(primary.Info("slave0"), "state=online")
		})
	}
	return stage{forAll(address.URL()), append(
		redisFaults(func(*run, dice) (*testenv.Redis, *testenv.Proxy) { return primary, address }),
		// The address follows a little later, and open connections stay on the former primary.
		fault{"failover", func(r *run, rng dice) {
			awaitReplica()
			r.command(primary, "failover")
			primary, replica = replica, primary
			awaitReplica()
			r.count(promotion)
			rng.sleep(0, time.Second)
			address.Redirect(primary.Addr)
		}},
		fault{"freeze-replica", func(_ *run, rng dice) { freezeReplica(rng, replica) }},
	)}
}

// stall lasts for less or more than it takes a client to give a replica up.
func stall(rng dice) { rng.sleep(time.Second, 8*time.Second) }

func freezeReplica(rng dice, replica *testenv.Redis) {
	replica.Freeze()
	stall(rng)
	replica.Thaw()
}
