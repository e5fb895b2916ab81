package upgrade

import (
	"fmt"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/upgrade/internal/peer"
)

// features are what the release can do on a store, besides exclusive locks.
type features struct{ shared, permits, order bool }

var everything = features{shared: true, permits: true, order: true}

// The servers and URLs have their stock settings, so that the versions also share
// what they record about a server.
var stores = map[string]struct {
	features
	start func(*testing.T) (url string)
}{
	"files":     {everything, func(t *testing.T) string { return "file://" + filepath.ToSlash(t.TempDir()) }},
	"redis":     {everything, func(t *testing.T) string { return testenv.StartRedis(t).URL() }},
	"redisson":  {features{shared: true}, func(t *testing.T) string { return testenv.StartRedis(t).URL() + "?layout=redisson" }},
	"cluster":   {everything, func(t *testing.T) string { return testenv.StartCluster(t, 3, 0).URL() }},
	"zookeeper": {everything, func(t *testing.T) string { return testenv.StartZooKeeper(t).URL("/locks") }},
	"quorum": {features{}, func(t *testing.T) string {
		return fmt.Sprintf("redis+quorum://%s,%s,%s", testenv.StartRedis(t).Addr, testenv.StartRedis(t).Addr, testenv.StartRedis(t).Addr)
	}},
}

// In each scenario a and b are of different versions, and it runs both ways.
var scenarios = map[string]func(t *testing.T, has features, a, b *client){
	"modes":          modesExcludeEachOther,
	"contention":     contendersNeverOverlap,
	"hot lock":       hotLockIsShared,
	"queue":          queueIsServedInOrder,
	"wake-up":        releaseWakesTheOtherVersion,
	"tokens":         tokensPassBetweenVersions,
	"stored TTL":     ttlHoldOutlivesItsProcess,
	"stored minimum": minimumHoldOutlivesItsProcess,
	"expiry":         shortHoldsEndOnTime,
	"lease":          leaseLastsWhileItIsRenewed,
	"forced release": forcedReleaseReachesTheHolder,
}

// together runs the subtests at once, whatever -parallel says: they mostly sleep.
type together struct{ sync.WaitGroup }

func (g *together) run(t *testing.T, name string, test func(*testing.T)) {
	g.Go(func() { t.Run(name, test) })
}

func TestOldAndNewClientsShareAStore(t *testing.T) {
	old, current := buildVersions(t)
	bothWays := map[string][2]version{"old then new": {old, current}, "new then old": {current, old}}
	var kinds together
	defer kinds.Wait()
	for kind, store := range stores {
		kinds.run(t, kind, func(t *testing.T) {
			url := store.start(t)
			var subtests together
			defer subtests.Wait()
			for way, versions := range bothWays {
				for scenario, play := range scenarios {
					subtests.run(t, scenario+"/"+way, func(t *testing.T) {
						// The name has characters that each store must escape.
						name := fmt.Sprintf("订单/%s: %s*%%", scenario, way)
						a, b := versions[0].start(t, url, name), versions[1].start(t, url, name)
						for _, c := range []*client{a, b} { // a new server may grant nothing at first
							c.unlock(c.wait(exclusive).want(peer.OK))
						}
						play(t, store.features, a, b)
					})
				}
			}
		})
	}
	kinds.run(t, "redis restart", func(t *testing.T) {
		var subtests together
		defer subtests.Wait()
		for way, versions := range bothWays {
			subtests.run(t, way, func(t *testing.T) { holdSurvivesAnEmptyRestart(t, versions[0], versions[1]) })
		}
	})
}

// The holder is slow to come back, and the rival starts after the restart. So the
// rival must learn from a bystander of the other version that locks were lost.
func holdSurvivesAnEmptyRestart(t *testing.T, holder, rival version) {
	server := testenv.StartRedis(t)
	a := holder.start(t, server.URL(), "x")
	hold := a.wait(peer.Terms{Lease: time.Minute}).want(peer.OK)
	bystander := holder.start(t, server.URL(), "y")
	bystander.unlock(bystander.wait(exclusive).want(peer.OK))
	a.process.Freeze()
	server.Kill()
	server.Start()
	bystander.try(peer.Terms{Wait: time.Second}).await()
	b := rival.start(t, server.URL(), "x")
	if reply := b.try(peer.Terms{Wait: 5 * time.Second}).await(); reply.Outcome == peer.OK {
		t.Fatal("two holders")
	}
	a.process.Thaw()
	testenv.Eventually(t, patience, "the hold is put back", func() bool { return len(b.inspect().Holders) > 0 })
	a.on(hold, peer.AwaitLoss, peer.Terms{}).want(peer.OK)
	if fence := b.holder().Fence; fence != hold.Fence {
		t.Errorf("the hold came back with fence %d, not %d", fence, hold.Fence)
	}
}
