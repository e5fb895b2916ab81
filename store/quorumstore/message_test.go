package quorumstore_test

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

// operation matches a script call whose header starts so.
func operation(header string) testenv.Match { return testenv.Containing("evalsha", "\r\n"+header) }

func TestFencesRiseAfterTheServerAheadDies(t *testing.T) {
	t.Parallel()
	ns := start(t, 3)
	c := ns.client(t)
	ahead := time.Now().Add(24 * time.Hour).UnixMicro()
	var keys []string
	testenv.Eventually(t, patience, "the state key", func() bool {
		keys = ns[0].Client().Keys(t.Context(), "*state").Val()
		return len(keys) == 1
	})
	counter := binary.BigEndian.AppendUint64(nil, uint64(ahead))
	must(t, ns[0].Client().SetRange(t.Context(), keys[0], 1, string(counter)).Err())
	must(t, ns[2].Client().Set(t.Context(), "baton:a", "taken", 0).Err()) // so the first must vote

	first := c.lock(t, "a")
	if first.Fence() <= ahead {
		t.Fatalf("fence %d is not ahead", first.Fence())
	}
	must(t, first.Unlock(t.Context()))
	ns[0].Kill()
	must(t, ns[2].Client().Del(t.Context(), "baton:a").Err())
	if next := ns.client(t).lock(t, "a"); next.Fence() <= first.Fence() {
		t.Fatalf("fence %d after %d", next.Fence(), first.Fence())
	}
}

func TestLostAndRepeatedMessages(t *testing.T) {
	t.Parallel()
	for name, arm := range map[string]func(*testenv.Proxy, testenv.Match) *testenv.Fault{
		"dropped":    (*testenv.Proxy).DropReply,
		"swallowed":  (*testenv.Proxy).SwallowReply,
		"duplicated": (*testenv.Proxy).DuplicateRequest,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := start(t, 3)
			a, b := ns.client(t), ns.client(t)
			// Acquires, write-backs and releases, on two servers at a time.
			for _, verbs := range [][2]string{{"release", "release"}, {"acquire ,queue", "acquire"}, {"setFence", "acquire"}} {
				if name == "duplicated" && verbs[0] == "release" {
					continue // the reply to a release that ran twice is that of a lost lock
				}
				first, second := arm(ns[0].link, operation(verbs[0])), arm(ns[1].link, operation(verbs[1]))
				testenv.Eventually(t, patience, "the faults to fire on "+verbs[0], func() bool {
					contend(t, 3, a, b)
					return first.Fired() && second.Fired()
				})
			}
		})
	}
}

func TestLateAcquireLeavesNothing(t *testing.T) {
	t.Parallel()
	ns := start(t, 3)
	c := ns.client(t)
	late := ns[2].link.HoldRequest(testenv.Containing("evalsha", "baton:late"))
	h := c.lock(t, "late")
	late.Wait()
	must(t, h.Unlock(t.Context()))
	testenv.Eventually(t, patience, "the release to overtake it", func() bool {
		return len(ns[2].Client().Keys(t.Context(), "*late*").Val()) > 0
	})
	late.Deliver()
	if id := ns[2].holder("late"); id != "" {
		t.Fatalf("the server has %s", id)
	}
}

// It asks the session, since a client would also release the claim.
func TestTryWithoutAMajorityUndoesItsGrant(t *testing.T) {
	t.Parallel()
	ns := start(t, 3)
	s := ns.client(t).session
	for _, n := range ns[1:] {
		n.link.Refuse()
	}
	claim := driver.Claim{Name: "a", ID: strings.Repeat("A", 26), Life: time.Hour}
	if _, err := s.Acquire(t.Context(), claim, false); !errors.Is(err, baton.ErrUnavailable) {
		t.Fatalf("got %v, want ErrUnavailable", err)
	}
	testenv.Eventually(t, patience, "the grant to be undone", func() bool { return ns[0].holder("a") == "" })
}

// A server to which an undo is on its way still has the claim, and would renew it.
func TestLateUndoCannotBreakAMajority(t *testing.T) {
	t.Parallel()
	ns := start(t, 3)
	s, rival := ns.client(t).session, ns.relink(t).client(t)
	claim := driver.Claim{Name: "a", ID: strings.Repeat("A", 26), Life: driver.DefaultLease}
	for _, n := range ns[1:] {
		must(t, n.Client().Set(t.Context(), "baton:a", "taken", 0).Err())
	}
	undo := ns[0].link.HoldRequest(operation("release ,unused"))
	if status, err := s.Acquire(t.Context(), claim, false); err != nil || status.Fence != 0 {
		t.Fatalf("got %+v, %v, want a refusal", status, err)
	}
	undo.Wait()
	for _, n := range ns[1:] {
		must(t, n.Client().Del(t.Context(), "baton:a").Err())
	}
	status, err := s.Acquire(t.Context(), claim, false)
	if claim.Fence = status.Fence; err != nil || claim.Fence == 0 {
		t.Fatalf("got %+v, %v, want a grant", status, err)
	}

	ns[2].link.Blackhole()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	batch := []driver.Renewal{{Claim: claim, For: time.Hour}}
	if s.Renew(ctx, batch); !errors.Is(batch[0].Err, baton.ErrUnavailable) {
		t.Errorf("a renewal that only one server will keep gave %v", batch[0].Err)
	}
	undo.Deliver()
	wantBusy(t, rival, "a")
}
