package zkstore

import (
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
)

func TestEnsemble(t *testing.T) {
	// A follower that is cut off goes on answering reads for 8 s, which is longer than the lease below.
	e := testenv.StartEnsemble(t, "syncLimit=40")

	t.Run("HolderOnAFollowerThatIsCutOffIsToldFirst", func(t *testing.T) {
		root, follower := newRoot(), e.Followers()[0]
		old := take(t, clientAt(t, root, follower.Addr), "job", baton.Lease(4*time.Second))
		rival := enqueue(t, clientAt(t, root, e.Leader().Addr), "job")
		e.Isolate(follower)
		defer e.Heal()
		toldFirst(t, old, rival())
	})
	e.AwaitServing()

	t.Run("LeaderChangeLosesNothing", func(t *testing.T) {
		root := newRoot()
		h := take(t, clientAt(t, root, e.Addrs()...), "job", baton.Lease(30*time.Second))
		fixed := take(t, clientAt(t, root, e.Addrs()...), "fixed", baton.TTL(time.Minute))
		first, second := enqueue(t, clientAt(t, root, e.Addrs()...), "job"), enqueue(t, clientAt(t, root, e.Addrs()...), "job")
		leader := e.Leader()
		leader.Kill()
		defer leader.Start()
		for _, z := range e.Followers() {
			if z != leader {
				z.AwaitServing()
			}
		}
		ok(t, fixed.Unlock(t.Context()))
		ok(t, h.Unlock(t.Context()))
		next := first().hold
		ok(t, next.Unlock(t.Context()))
		if last := second().hold; h.Fence() >= next.Fence() || next.Fence() >= last.Fence() {
			t.Fatalf("fences are %d, %d, %d", h.Fence(), next.Fence(), last.Fence())
		}
	})
	e.AwaitServing()

	t.Run("HolderLeavesAFrozenServerInTime", func(t *testing.T) {
		const lease = 8 * time.Second
		frozen, spare := e.Followers()[0], testenv.StartProxy(t, e.Leader().Addr)
		spare.Refuse()
		h := take(t, clientAt(t, newRoot(), frozen.Addr, spare.Addr), "job", baton.Lease(lease), baton.Label("holder"))
		spare.Heal()
		frozen.Freeze()
		defer frozen.Thaw()
		time.Sleep(lease)
		ok(t, h.Unlock(t.Context()))
	})
}
