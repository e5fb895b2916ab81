package quorumstore_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
)

// near returns a client that reaches the i-th server before the others.
func (ns nodes) near(t *testing.T, i int, others time.Duration) *client {
	own := ns.relink(t)
	c := own.client(t)
	for _, n := range own {
		if n.Redis != ns[i].Redis {
			n.link.SetLatency(others)
		}
	}
	return c
}

func TestCounterIsExactThroughSplitVotes(t *testing.T) {
	t.Parallel()
	ns := start(t, 3)
	var clients []*client // they also differ on where to queue
	for i := range 6 {
		clients = append(clients, ns.near(t, i%3, 2*time.Millisecond))
	}
	contend(t, 8, clients...)
}

// Hosts that start one job at the same moment must not all skip it.
func TestOneOfTheTriesThatSplitTheVoteWins(t *testing.T) {
	t.Parallel()
	for _, alive := range []int{3, 2} {
		t.Run(fmt.Sprint(alive, " alive"), func(t *testing.T) {
			t.Parallel()
			ns := start(t, 3)
			var clients []*client
			for i := range alive {
				clients = append(clients, ns.near(t, i, 5*time.Millisecond))
			}
			for _, n := range ns[alive:] {
				n.Kill()
			}
			for round := range 10 {
				var winners atomic.Int64
				var tries sync.WaitGroup
				for _, c := range clients {
					tries.Go(func() {
						if _, err := c.TryLock(t.Context(), fmt.Sprint(round)); err == nil {
							winners.Add(1)
						} else if !errors.Is(err, baton.ErrBusy) {
							t.Error(err)
						}
					})
				}
				if tries.Wait(); winners.Load() != 1 {
					t.Errorf("round %d had %d winners", round, winners.Load())
				}
			}
		})
	}
}

// Its holder may have had the dead server too, so this looks like a split for ever.
func TestTryGivesUpOnAVoteThatStaysSplit(t *testing.T) {
	t.Parallel()
	ns := start(t, 3)
	c := ns.client(t)
	must(t, ns[1].Client().Set(t.Context(), "baton:a", "taken", 0).Err())
	ns[2].Kill()
	if _, err := c.TryLock(t.Context(), "a"); !errors.Is(err, baton.ErrBusy) {
		t.Fatalf("got %v, want ErrBusy", err)
	}
	testenv.Eventually(t, patience, "the attempts to be undone", func() bool { return ns[0].holder("a") == "" })
}
