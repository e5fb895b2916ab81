package redisstore_test

import (
	"context"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

func TestFreshServerPausesBriefly(t *testing.T) {
	t.Parallel()
	c := connect(t, testenv.StartRedis(t).URL())
	up := time.Now()
	_, err := c.Lock(t.Context(), "a")
	must(t, err)
	wantPause(t, "first use", up, 2*time.Second, 3*time.Second)
}

func TestHoldsSurviveARestart(t *testing.T) {
	t.Parallel()
	allModes := modes
	runEach(t, map[string]bool{"empty": false, "old snapshot": true}, func(t *testing.T, snapshot bool) {
		server, ctx := readyServer(t), t.Context()
		holder, waiter := connect(t, server.URL()), connect(t, server.URL())
		modes := map[string]baton.Option{"minimum": baton.HoldAtLeast(time.Minute)}
		maps.Copy(modes, allModes)
		if snapshot {
			// It has, on each name, a holder that has since left.
			var stale []*baton.Hold
			for name := range modes {
				stale = append(stale, mustLock(t, waiter, name, baton.TTL(time.Hour)))
			}
			must(t, server.Client().Save(ctx).Err())
			for _, h := range stale {
				must(t, h.Unlock(ctx))
			}
		}
		holds, rivals := map[string]*baton.Hold{}, map[string]*contender{}
		for name, mode := range modes {
			holds[name] = mustLock(t, holder, name, mode)
			rivals[name] = contend(t, waiter, name, nil, holds[name])
			awaitWaiters(t, waiter, name, 1)
		}
		readers := []*baton.Hold{mustLock(t, holder, "readers", baton.Shared()), mustLock(t, waiter, "readers", baton.Shared())}

		server.Restart()
		stranger := connect(t, server.URL())
		writer := contend(t, stranger, "readers", nil, readers...)
		mustLock(t, stranger, "other") // the pause is over

		for name, h := range holds {
			wantHolder(t, stranger, name, h)
			must(t, h.Unlock(ctx))
			if name != "minimum" {
				rivals[name].await(t)
			}
		}
		_, err := stranger.TryLock(ctx, "minimum")
		wantErr(t, err, baton.ErrBusy)
		if info, _ := stranger.Inspect(ctx, "minimum"); len(info.Holders) != 1 || info.Holders[0].Fence != holds["minimum"].Fence() {
			t.Errorf("the minimum hold is gone: %+v", info)
		}
		for _, h := range readers {
			must(t, h.Unlock(ctx))
		}
		writer.await(t)
	})
}

// No waiter knew the old server here, so only the holder can prolong the pause.
func TestStrangerCannotTakeALockAfterARestart(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	h := mustLock(t, connect(t, server.URL()), "a")
	server.Restart()
	stranger := connect(t, server.URL())
	rival := contend(t, stranger, "a", nil, h)
	time.Sleep(5 * time.Second)
	wantHolder(t, stranger, "a", h)
	_, err := stranger.TryLock(t.Context(), "b", baton.Wait(time.Second))
	if wantErr(t, err, baton.ErrUnavailable); !strings.Contains(err.Error(), "just started") {
		t.Errorf("the error gives no reason: %v", err)
	}
	must(t, h.Unlock(t.Context()))
	rival.await(t)
}

func TestHolderCutOffThroughAWitnessedRestartIsToldFirst(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	proxy, witness := testenv.StartProxy(t, server.Addr), connect(t, server.URL())
	h := mustLock(t, connect(t, proxy.URL()), "a")
	rival := contend(t, witness, "a", nil, h)
	awaitWaiters(t, witness, "a", 1)
	proxy.Blackhole()
	time.Sleep(time.Second)
	server.Restart()
	rival.await(t)
	wantErr(t, context.Cause(h.Context()), baton.ErrLost)
}

func TestSnapshotAloneShowsAStrangerThatTheServerHadAPast(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	must(t, server.Client().Save(t.Context()).Err())
	proxy := testenv.StartProxy(t, server.Addr)
	h := mustLock(t, connect(t, proxy.URL()), "a")
	proxy.Blackhole()
	server.Restart()
	contend(t, connect(t, server.URL()), "a", nil, h).await(t)
}

func TestHoldUnlockedAfterARestartIsNotPutBack(t *testing.T) {
	t.Parallel()
	runEach(t, modes, func(t *testing.T, mode baton.Option) {
		server := readyServer(t)
		proxy, direct := testenv.StartProxy(t, server.Addr), connect(t, server.URL())
		h := mustLock(t, connect(t, proxy.URL()), "a", mode)
		proxy.Refuse()
		server.Restart()
		// Another process unlocks it before the holder is back.
		wantErr(t, direct.Unlock(t.Context(), "a", h.Token()), baton.ErrNotHeld)
		proxy.Heal()
		wantLoss(t, h)
		wantFree(t, direct, "a")
	})
}

func TestLateRenewalDoesNotPutAnUnlockedHoldBack(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	proxy, direct := testenv.StartProxy(t, server.Addr), connect(t, server.URL())
	h := mustLock(t, connect(t, proxy.URL()), "a")
	server.Restart()
	must(t, h.Extend(t.Context(), time.Minute))
	late := proxy.HoldRequest(withVerb("renew"))
	late.Wait()
	must(t, h.Unlock(t.Context()))
	late.Deliver()
	wantFree(t, direct, "a")
}

func TestRenewalWorksForHoldsTakenAfterARestart(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	c := connect(t, server.URL())
	old := mustLock(t, c, "a", baton.Lease(4*time.Second))
	server.Kill()
	wantLoss(t, old)
	server.Start()
	h := contend(t, c, "a", baton.Lease(4*time.Second), old).within(t, time.Now(), driver.DefaultLease+time.Second)
	time.Sleep(6 * time.Second)
	wantHolder(t, c, "a", h)
}

func TestAnotherClientsWaiverDoesNotSpareAHandOverThePause(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	hasty, careful := connect(t, server.URL(), throwaway), connect(t, server.URL())
	handOver(t, careful, hasty, "a")
	handOver(t, hasty, careful, "a") // so that careful is subscribed
	must(t, server.Client().FlushAll(t.Context()).Err())
	h := mustLock(t, hasty, "a")
	rival := contend(t, careful, "a", nil)
	awaitWaiters(t, hasty, "a", 1)
	time.Sleep(driver.WaiterLife / 10) // for the answer to reach careful
	released := time.Now()
	must(t, h.Unlock(t.Context()))
	if rival.await(t); rival.at.Sub(released) < 5*time.Second {
		t.Errorf("the waiter held %v after a flush", rival.at.Sub(released))
	}
}
