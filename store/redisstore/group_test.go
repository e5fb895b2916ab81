package redisstore_test

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
)

var group = []string{"a", "b", "c", "d"}

// Requests for the whole group.
var groupAcquire, groupRelease = withVerb("acquire", "baton:a", "baton:d"), withVerb("release", "baton:a", "baton:d")

func numbered(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint(i)
	}
	return names
}

func TestFreeGroupTakesTwoRequests(t *testing.T) {
	t.Parallel()
	proxy := testenv.StartProxy(t, readyServer(t).Addr)
	c, calls, renewals := connect(t, proxy.URL()), 0, 0
	proxy.HoldRequest(func(request []byte) bool {
		if withVerb("acquire")(request) || withVerb("release")(request) {
			calls++
		} else if bytes.Contains(request, []byte("baton1 ")) {
			renewals++
		}
		return false
	})
	// Many names and cycles give the sender of one call time to take a part of the next.
	const cycles = 100
	names := numbered(90)
	for range cycles {
		g, err := c.LockAll(t.Context(), names)
		must(t, err)
		must(t, g.Unlock(t.Context()))
		must(t, g.Unlock(t.Context()))
	}
	// The client checks its holds once it has subscribed. Those being checked are released apart from the rest.
	if proxy.Requests(); calls < 2*cycles || calls > 2*cycles+renewals {
		t.Errorf("%d cycles took %d calls, beside %d renewals", cycles, calls, renewals)
	}
}

func TestGroupSurvivesLostReplies(t *testing.T) {
	t.Parallel()
	server, ctx := readyServer(t), t.Context()
	proxy := testenv.StartProxy(t, server.Addr)
	direct := connect(t, server.URL())
	// Each has a client of its own, since a group that had to queue is released name by name.
	for _, request := range []testenv.Match{groupAcquire, groupRelease} {
		lost := proxy.DropReply(request)
		g, err := connect(t, proxy.URL()).LockAll(ctx, group, baton.Wait(5*time.Second)) // less than the lease of the first attempt
		must(t, err)
		for _, name := range group {
			wantHolder(t, direct, name, g.Hold(name))
		}
		must(t, g.Unlock(ctx))
		lost.Wait()
		for _, name := range group {
			wantFree(t, direct, name)
		}
	}
}

func TestCancelledGroupLeavesNothingThoughItsRequestComesLate(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	proxy := testenv.StartProxy(t, server.Addr)
	c, late := connect(t, proxy.URL()), proxy.HoldRequest(groupAcquire)
	_, err := c.LockAll(late.Cancels(t.Context()), group)
	wantErr(t, err, context.Canceled)
	testenv.Eventually(t, patience, "the claims to have tombstones", func() bool { return len(lockKeys(t, server.Client(), "baton:\xffq")) == len(group) })
	late.Deliver()
	for _, name := range group {
		wantFree(t, connect(t, server.URL()), name)
	}
}

func TestGroupUnlockReportsTheOneThatIsGone(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	c := connect(t, server.URL())
	g, err := c.LockAll(t.Context(), group)
	must(t, err)
	must(t, server.Client().Del(t.Context(), "baton:c").Err())
	wantErr(t, g.Unlock(t.Context()), baton.ErrLost)
	for _, name := range group {
		if err := g.Hold(name).Unlock(t.Context()); (err != nil) != (name == "c") {
			t.Errorf("%s: %v", name, err)
		}
		wantFree(t, c, name)
	}
}

func TestLargeGroupInACluster(t *testing.T) {
	t.Parallel()
	c, names := connect(t, testenv.StartCluster(t, 3, 1).URL()), numbered(700)
	g, err := c.LockAll(t.Context(), names, baton.Wait(patience))
	must(t, err)
	for _, name := range names {
		wantHolder(t, c, name, g.Hold(name))
	}
	must(t, g.Unlock(t.Context()))
	for info, err := range c.List(t.Context(), "") {
		t.Errorf("left behind: %+v, %v", info, err)
	}
}

func TestInspectionsShareCallsAndEachSeesItsOwnLock(t *testing.T) {
	t.Parallel()
	const callers = 200
	proxy := testenv.StartProxy(t, readyServer(t).Addr)
	c := connect(t, proxy.URL())
	for i := 0; i < callers; i += 2 {
		_, err := c.Lock(t.Context(), fmt.Sprint(i), baton.Label(fmt.Sprint(i)))
		must(t, err)
	}
	var calls atomic.Int64
	proxy.HoldRequest(func(request []byte) bool {
		calls.Add(int64(bytes.Count(request, []byte("\r\ninspect "))))
		return false
	})
	proxy.SetLatency(50 * time.Millisecond)
	var inspecting sync.WaitGroup
	for i := range callers {
		inspecting.Go(func() {
			info, err := c.Inspect(t.Context(), fmt.Sprint(i))
			if err != nil || len(info.Holders) != 1-i%2 || i%2 == 0 && info.Holders[0].Label != fmt.Sprint(i) {
				t.Errorf("%d: got %+v, %v", i, info, err)
			}
		})
	}
	if inspecting.Wait(); calls.Load() == 0 || calls.Load() > callers/2 {
		t.Errorf("%d inspections took %d calls", callers, calls.Load())
	}
}
