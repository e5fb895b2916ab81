package redisstore_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

func TestScriptFlushBeforeEveryOperation(t *testing.T) {
	t.Parallel()
	server, ctx := readyServer(t), t.Context()
	c := connect(t, server.URL())
	flush := func() { must(t, server.Client().ScriptFlush(ctx).Err()) }
	for name, mode := range modes {
		flush()
		h := mustLock(t, c, name, mode)
		flush()
		rival := contend(t, c, name, nil, h)
		awaitWaiters(t, c, name, 1)
		flush()
		must(t, h.Extend(ctx, time.Minute))
		flush()
		must(t, h.Unlock(ctx))
		rival.within(t, time.Now(), time.Second)
		flush()
		_, err := c.ForceUnlock(ctx, name)
		must(t, err)
	}
	flush()
	var batch sync.WaitGroup
	for i := range 100 {
		batch.Go(func() {
			if err := c.Do(ctx, fmt.Sprint(i), func(context.Context, *baton.Hold) error { return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	batch.Wait()
}

func awaitSubscribers(t *testing.T, server *testenv.Redis, n int) {
	t.Helper()
	testenv.Eventually(t, patience, "the subscriptions", func() bool {
		return len(server.Client().PubSubChannels(t.Context(), "baton:wake:*").Val()) == n
	})
}

func TestWaiterWakesAfterItsSubscriptionIsKilled(t *testing.T) {
	t.Parallel()
	server, ctx := readyServer(t), t.Context()
	holder, waiter := connect(t, server.URL()), connect(t, server.URL())
	h := mustLock(t, holder, "a")
	rival := contend(t, waiter, "a", nil, h)
	awaitSubscribers(t, server, 2)
	must(t, server.Client().ClientKillByFilter(ctx, "type", "pubsub").Err())
	must(t, h.Unlock(ctx))
	rival.within(t, time.Now(), time.Second)
	must(t, holder.Close())
	awaitSubscribers(t, server, 1)
}

func TestWaiterWakesWithoutMessages(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	runEach(t, map[string]func(*testenv.Proxy){
		"swallowed":         func(p *testenv.Proxy) { p.SwallowMessages(true) },
		"no pub-sub":        func(p *testenv.Proxy) { p.RefuseSubscribe(true) },
		"subscribe is late": func(p *testenv.Proxy) { p.HoldRequest(testenv.Containing("subscribe")) },
	}, func(t *testing.T, deafen func(*testenv.Proxy)) {
		runEach(t, modes, func(t *testing.T, mode baton.Option) {
			proxy, direct := testenv.StartProxy(t, server.Addr), connect(t, server.URL())
			deafen(proxy)
			h := mustLock(t, direct, t.Name())
			rival := contend(t, connect(t, proxy.URL()), t.Name(), mode, h)
			awaitWaiters(t, direct, t.Name(), 1)
			time.Sleep(300 * time.Millisecond) // for the poll that follows a subscription
			must(t, h.Unlock(t.Context()))
			wantHolder(t, direct, t.Name(), rival.within(t, time.Now(), time.Second))
		})
	})
}

func TestFiftyDeadWaitersCostOneWaiterLife(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	runEach(t, map[string]func(*testenv.Proxy){
		"killed": (*testenv.Proxy).Refuse, "cut off": (*testenv.Proxy).Blackhole,
	}, func(t *testing.T, kill func(*testenv.Proxy)) {
		proxy, direct := testenv.StartProxy(t, server.Addr), connect(t, server.URL())
		h := mustLock(t, direct, t.Name())
		for i := range 50 {
			contend(t, connect(t, proxy.URL()), t.Name(), []baton.Option{nil, baton.TTL(time.Hour), baton.Shared()}[i%3], h)
		}
		awaitWaiters(t, direct, t.Name(), 50)
		live := contend(t, connect(t, server.URL()), t.Name(), nil, h)
		awaitWaiters(t, direct, t.Name(), 51)
		kill(proxy)
		must(t, h.Unlock(t.Context()))
		live.within(t, time.Now(), 3500*time.Millisecond)
		proxy.Refuse()
	})
}

func TestBlockedWaitersAreQuiet(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	proxy, direct := testenv.StartProxy(t, server.Addr), connect(t, server.URL())
	h, c := mustLock(t, direct, "a"), connect(t, proxy.URL())
	for range 100 {
		contend(t, c, "a", nil, h)
	}
	awaitWaiters(t, direct, "a", 100)
	awaitSubscribers(t, server, 2)
	before := proxy.Requests()
	time.Sleep(10 * time.Second)
	if got := proxy.Requests() - before; got > 150 { // two commands for each poll, and up to five for each observation
		t.Errorf("100 waiters sent %d commands in 10s", got)
	}
	awaitWaiters(t, direct, "a", 100)
}

func TestRapidCyclesLeaveNoRenewalAndNoKey(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	c := connect(t, server.URL())
	var callers sync.WaitGroup
	for i := range 50 {
		callers.Go(func() {
			for range 200 {
				if err := c.Do(t.Context(), fmt.Sprint(i), func(context.Context, *baton.Hold) error { return nil }); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	callers.Wait()
	time.Sleep(slack)
	calls := func() string {
		return server.Client().InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha")
	}
	before := calls()
	time.Sleep(driver.DefaultLease / 3)
	if after := calls(); before == "" || after != before {
		t.Errorf("script calls went from %q to %q", before, after)
	}
	// A release that overtakes a renewal leaves a queue key, which expires.
	for _, key := range lockKeys(t, server.Client(), "baton:") {
		if key[len("baton:")] != 0xff || server.Client().PTTL(t.Context(), key).Val() == -1 {
			t.Errorf("%q is left", key)
		}
	}
}
