package upgrade

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/upgrade/internal/peer"
)

var (
	exclusive  = peer.Terms{}
	shared     = peer.Terms{Shared: true}
	onePermit  = peer.Terms{Permits: 1, Limit: 3}
	twoPermits = peer.Terms{Permits: 2, Limit: 3}
)

func (f features) modes() []peer.Terms {
	modes := []peer.Terms{exclusive}
	if f.shared {
		modes = append(modes, shared)
	}
	if f.permits {
		modes = append(modes, onePermit, twoPermits)
	}
	return modes
}

// fit reports whether the holds may overlap.
func fit(holds ...peer.Terms) bool {
	readers, permitHolders, permits := 0, 0, 0
	for _, h := range holds {
		if h.Shared {
			readers++
		} else if h.Limit > 0 {
			permitHolders, permits = permitHolders+1, permits+h.Permits
		}
	}
	return len(holds) == 1 || readers == len(holds) || permitHolders == len(holds) && permits <= holds[0].Limit
}

func modesExcludeEachOther(t *testing.T, has features, a, b *client) {
	for _, first := range has.modes() {
		hold := a.wait(first).want(peer.OK)
		for _, second := range has.modes() {
			if fit(first, second) {
				b.unlock(b.take(second))
			} else {
				b.try(second).want(peer.Busy)
			}
		}
		a.unlock(hold)
		next := b.wait(exclusive).want(peer.OK)
		rises(t, hold, next)
		b.unlock(next)
	}
	if has.shared {
		hold := a.take(exclusive)
		reader := b.wait(shared)
		a.on(hold, peer.Downgrade, peer.Terms{}).want(peer.OK)
		b.unlock(reader.want(peer.OK))
		b.try(exclusive).want(peer.Busy)
	}
}

func contendersNeverOverlap(t *testing.T, has features, a, b *client) { contend(t, has.modes(), a, b) }

// Today's client takes turns here. Every caller must still get through, under rising fences.
func hotLockIsShared(t *testing.T, _ features, a, b *client) {
	contend(t, []peer.Terms{exclusive}, a, b)
}

func contend(t *testing.T, modes []peer.Terms, a, b *client) {
	const callersEach, rounds = 6, 10
	journal := filepath.Join(t.TempDir(), "journal")
	var callers sync.WaitGroup
	for i := range 2 * callersEach {
		callers.Go(func() {
			c := []*client{a, b}[i%2]
			for round := range rounds {
				terms := modes[(i/2+round)%len(modes)]
				terms.Wait = patience
				if reply := c.send(peer.Request{Op: peer.Work, Journal: journal, Terms: terms}).await(); reply.Outcome != peer.OK {
					t.Errorf("the %s client: %s", c.version, reply.Error)
					return
				}
			}
		})
	}
	callers.Wait()

	text, err := os.ReadFile(journal)
	if err != nil {
		t.Fatal(err)
	}
	var begun, inside []peer.Entry
	for line := range bytes.Lines(text) {
		var e peer.Entry
		if err := json.Unmarshal(line, &e); err != nil {
			t.Fatal(err)
		}
		if !e.Begin {
			inside = slices.DeleteFunc(inside, func(other peer.Entry) bool { return other.PID == e.PID && other.ID == e.ID })
			continue
		}
		overlapping := []peer.Terms{e.Terms}
		for _, other := range inside {
			overlapping = append(overlapping, other.Terms)
		}
		if !fit(overlapping...) {
			t.Fatalf("%+v began beside %+v", e, inside)
		}
		for _, earlier := range begun {
			if !fit(earlier.Terms, e.Terms) && e.Fence <= earlier.Fence {
				t.Fatalf("the fence of %+v is not above that of %+v", e, earlier)
			}
		}
		begun, inside = append(begun, e), append(inside, e)
	}
	if want := 2 * callersEach * rounds; len(begun) != want {
		t.Errorf("%d holds, want %d", len(begun), want)
	}
}

func awaitWaiters(c *client, n int) {
	c.t.Helper()
	testenv.Eventually(c.t, patience, fmt.Sprintf("the %s client sees %d waiters", c.version, n), func() bool {
		return len(c.inspect().Waiters) == n
	})
}

func queueIsServedInOrder(t *testing.T, has features, a, b *client) {
	if !has.order {
		t.Skip("this store keeps no order")
	}
	hold, holder := a.take(exclusive), a
	var queue []call
	for i, c := range []*client{b, a, b, b, a} {
		terms := peer.Terms{Label: fmt.Sprint(i), Shared: i == 1}
		if i == 2 {
			terms.TTL = time.Hour
		}
		queue = append(queue, c.wait(terms))
		awaitWaiters(a, i+1)
		awaitWaiters(b, i+1)
	}
	// Each version must keep its own waiters alive, and leave the other's alone.
	time.Sleep(driver.WaiterLife + 500*time.Millisecond)
	for i, waiter := range queue {
		holder.unlock(hold)
		next := waiter.want(peer.OK)
		rises(t, hold, next)
		for _, c := range []*client{a, b} {
			if got := c.holder(); got.Label != fmt.Sprint(i) || got.Fence != next.Fence {
				t.Fatalf("the %s client sees %+v in turn %d, which has fence %d", c.version, got, i, next.Fence)
			}
		}
		hold, holder = next, waiter.client
	}
}

// A waiter that missed the notification would still get the lock, at its next
// heartbeat. So one hand-over among many must be well ahead of that.
func releaseWakesTheOtherVersion(t *testing.T, has features, a, b *client) {
	for range 20 {
		hold := a.wait(exclusive).want(peer.OK)
		asked := time.Now()
		waiter := b.wait(exclusive)
		if has.order {
			awaitWaiters(a, 1)
		}
		time.Sleep(150 * time.Millisecond) // lets it subscribe
		a.unlock(hold)
		next := waiter.want(peer.OK)
		took := time.Since(asked)
		b.unlock(next)
		if took < driver.Heartbeat*2/3 {
			return
		}
	}
	t.Error("the waiter only ever got the lock by polling")
}

func tokensPassBetweenVersions(t *testing.T, has features, a, b *client) {
	for _, terms := range has.modes() {
		terms.TTL = time.Minute
		hold := a.wait(terms).want(peer.OK)
		if resumed := b.on(hold, peer.Extend, peer.Terms{TTL: time.Hour}).want(peer.OK); resumed.Fence != hold.Fence {
			t.Errorf("resumed with fence %d, want %d", resumed.Fence, hold.Fence)
		}
		hasAnHourLeft(t, a.holder())
		a.try(exclusive).want(peer.Busy)
		b.unlock(hold)

		next := a.wait(peer.Terms{TTL: time.Minute}).want(peer.OK)
		rises(t, hold, next)
		b.on(hold, peer.Extend, peer.Terms{TTL: time.Hour}).want(peer.NotHeld)
		b.try(exclusive).want(peer.Busy)
		b.unlock(next) // by its token alone
	}
}

func hasAnHourLeft(t *testing.T, c baton.Claim) {
	t.Helper()
	if c.Left < 55*time.Minute || c.Left > 61*time.Minute {
		t.Errorf("%v is left, want about an hour", c.Left)
	}
}

func ttlHoldOutlivesItsProcess(t *testing.T, has features, a, b *client) {
	modes := has.modes()
	terms := modes[len(modes)-1]
	terms.TTL, terms.Label = time.Hour, "备份 \"one\"\n"
	hold := a.take(terms)
	want := a.holder()
	a.process.Kill()

	b.try(exclusive).want(peer.Busy)
	got := b.holder()
	hasAnHourLeft(t, got)
	got.Age, got.Left = want.Age, want.Left
	if got != want || got.Label != terms.Label || got.PID != a.cmd.Process.Pid || got.Fence != hold.Fence {
		t.Errorf("read as %#v, and stored as %#v", got, want)
	}
	if listed := b.do(peer.List).Locks; len(listed) == 0 || listed[0].Name != b.name {
		t.Errorf("listed as %+v", listed)
	}
	b.unlock(hold)
	rises(t, hold, b.wait(exclusive).want(peer.OK))
}

func minimumHoldOutlivesItsProcess(t *testing.T, _ features, a, b *client) {
	hold := a.take(peer.Terms{AtLeast: time.Hour})
	a.unlock(hold)
	a.process.Kill()
	b.try(exclusive).want(peer.Busy)
	hasAnHourLeft(t, b.holder())
	b.do(peer.Force)
	rises(t, hold, b.wait(exclusive).want(peer.OK))
}

func shortHoldsEndOnTime(t *testing.T, _ features, a, b *client) {
	const span = 2 * time.Second
	for _, terms := range []peer.Terms{{TTL: span}, {AtLeast: span}} {
		asked := time.Now()
		hold := a.wait(terms).want(peer.OK)
		if terms.AtLeast > 0 {
			a.unlock(hold)
		}
		next := b.wait(exclusive).want(peer.OK)
		if took := time.Since(asked); took < span {
			t.Errorf("%+v kept the lock for only %v", terms, took)
		}
		rises(t, hold, next)
		b.unlock(next)
	}
}

func leaseLastsWhileItIsRenewed(t *testing.T, _ features, a, b *client) {
	const lease = 4 * time.Second // the least that a stock ZooKeeper allows
	hold := a.take(peer.Terms{Lease: lease})
	b.try(peer.Terms{Wait: lease + time.Second}).want(peer.Busy)
	a.process.Kill()
	rises(t, hold, b.wait(exclusive).want(peer.OK))
}

func forcedReleaseReachesTheHolder(t *testing.T, _ features, a, b *client) {
	hold := a.take(exclusive)
	b.do(peer.Force)
	a.on(hold, peer.AwaitLoss, peer.Terms{Wait: patience}).want(peer.Lost)
	if !a.holder().Revoked {
		t.Error("the holder is not marked as revoked")
	}
	b.try(exclusive).want(peer.Busy) // until the holder lets go
	a.on(hold, peer.Unlock, peer.Terms{}).want(peer.Lost)

	second := a.wait(exclusive).want(peer.OK)
	b.do(peer.ForceNow)
	third := b.wait(exclusive).want(peer.OK)
	a.on(second, peer.AwaitLoss, peer.Terms{Wait: patience}).want(peer.Lost)
	a.on(second, peer.Unlock, peer.Terms{}).want(peer.Lost)
	b.unlock(third)

	fourth := a.wait(peer.Terms{TTL: time.Hour}).want(peer.OK)
	b.do(peer.Force)
	rises(t, hold, second, third, fourth, b.wait(exclusive).want(peer.OK))
}
