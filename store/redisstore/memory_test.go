package redisstore_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
)

func wantUnsafe(t *testing.T, err error, words ...string) {
	t.Helper()
	wantErr(t, err, baton.ErrUnsafe)
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not mention %q", err, word)
		}
	}
}

func TestEvictionLetsNoSecondHolderIn(t *testing.T) {
	t.Parallel()
	runEach(t, map[string]string{
		"volatile-lru": "volatile-lru", "volatile-ttl": "volatile-ttl", "allkeys-lru": "allkeys-lru", "allkeys-random": "allkeys-random",
	}, func(t *testing.T, policy string) {
		server, ctx := readyServer(t, "--maxmemory", "64mb", "--maxmemory-policy", policy), t.Context()
		admin, holder, rival := server.Client(), connect(t, server.URL()), connect(t, server.URL())
		handOver(t, holder, rival, "a") // a server that may evict, but does not, works
		h := mustLock(t, holder, "a")
		time.Sleep(2 * time.Second) // a younger server would let the holder put its claim back

		// The pressure is over by the time that the rival asks.
		must(t, admin.ConfigSet(ctx, "maxmemory", "1").Err())
		testenv.Eventually(t, patience, "the eviction", func() bool { return admin.Exists(ctx, "baton:a").Val() == 0 })
		must(t, admin.ConfigSet(ctx, "maxmemory", "64mb").Err())
		for _, c := range []*baton.Client{rival, connect(t, server.URL())} {
			_, err := c.Lock(ctx, "a", baton.Wait(time.Second))
			if wantErr(t, err, baton.ErrUnavailable); !strings.Contains(err.Error(), policy) {
				t.Errorf("%q does not name the policy", err)
			}
		}
		wantLoss(t, h)

		next, err := rival.TryLock(ctx, "a")
		must(t, err)
		if next.Fence() <= h.Fence() {
			t.Errorf("fence %d follows %d", next.Fence(), h.Fence())
		}
	})
}

func TestFullMemoryStopsGrantsButNotRenewalsOrReleases(t *testing.T) {
	t.Parallel()
	server, ctx := readyServer(t), t.Context()
	admin, c := server.Client(), connect(t, server.URL())
	holds := map[string]*baton.Hold{}
	for name, mode := range modes {
		holds[name] = mustLock(t, c, name, mode)
	}
	must(t, admin.ConfigSet(ctx, "maxmemory", "1").Err())
	for name, h := range holds {
		_, err := c.TryLock(ctx, "new", modes[name])
		wantUnsafe(t, err, "out of memory", "maxmemory")
		must(t, h.Extend(ctx, time.Hour))
		if left := wantHolder(t, c, name, h).Left; left < 59*time.Minute {
			t.Errorf("%s has %v left", name, left)
		}
		must(t, h.Unlock(ctx))
		wantFree(t, c, name)
	}
	must(t, admin.ConfigSet(ctx, "maxmemory", "0").Err())
	_, err := c.TryLock(ctx, "new")
	must(t, err)
}

func TestKeyChangedByHand(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	admin := server.Client()
	runEach(t, map[string]string{
		"deleted":     "return redis.call('DEL', KEYS[1])",
		"overwritten": "return redis.call('SET', KEYS[1], 'theirs')",
		"retyped":     "redis.call('DEL', KEYS[1]) return redis.call('HSET', KEYS[1], 'a', 'b')",
	}, func(t *testing.T, change string) {
		runEach(t, modes, func(t *testing.T, mode baton.Option) {
			ctx, key := t.Context(), "baton:"+t.Name()
			h := mustLock(t, connect(t, server.URL()), t.Name(), mode)
			state := func() string { return fmt.Sprint(admin.Dump(ctx, key).Val(), admin.PTTL(ctx, key).Val()) }
			must(t, admin.Eval(ctx, change, []string{key}).Err())
			before := state()
			wantLoss(t, h)
			wantErr(t, h.Unlock(ctx), baton.ErrLost)
			if after := state(); after != before {
				t.Errorf("the key went from %q to %q", before, after)
			}
		})
	})
}

func TestHoldSurvivesTheLossOfItsKeysExpiry(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	runEach(t, modes, func(t *testing.T, mode baton.Option) {
		c := connect(t, server.URL())
		h := mustLock(t, c, t.Name(), mode)
		must(t, server.Client().Persist(t.Context(), "baton:"+t.Name()).Err())
		time.Sleep(5 * time.Second) // it is renewed or checked meanwhile
		_, err := c.TryLock(t.Context(), t.Name())
		wantErr(t, err, baton.ErrBusy)
		must(t, h.Unlock(t.Context()))
	})
}

func TestExtremeDurationsGiveValidExpiries(t *testing.T) {
	t.Parallel()
	server := readyServer(t)
	const least, most = 10 * time.Millisecond, 10 * 365 * 24 * time.Hour
	c := connect(t, server.URL())
	runEach(t, map[string][]baton.Option{
		"least lease": {baton.Lease(least)}, "most lease": {baton.Lease(most)},
		"least ttl": {baton.TTL(least)}, "most ttl": {baton.TTL(most)},
		"least minimum": {baton.HoldAtLeast(1)}, "most minimum": {baton.HoldAtLeast(most)},
		"least maximum": {baton.HoldAtMost(least)}, "most maximum": {baton.HoldAtMost(most)},
	}, func(t *testing.T, opts []baton.Option) {
		runEach(t, map[string]baton.Option{"exclusive": nil, "shared": baton.Shared()}, func(t *testing.T, mode baton.Option) {
			// The shortest holds may lapse at any step; Redis must still accept each.
			h, err := c.TryLock(t.Context(), t.Name(), append([]baton.Option{mode}, opts...)...)
			if err == nil {
				_ = h.Extend(t.Context(), most)
				err = h.Unlock(t.Context())
			}
			if strings.Contains(t.Name(), "most") {
				must(t, err)
			}
			if server.Client().PTTL(t.Context(), "baton:"+t.Name()).Val() == -1 {
				t.Error("the key never expires")
			}
		})
	})
	for command, stats := range server.Client().InfoMap(t.Context(), "commandstats").Val()["Commandstats"] {
		if (command == "cmdstat_set" || command == "cmdstat_pexpire") && !strings.Contains(stats, "failed_calls=0") {
			t.Errorf("Redis refused an expiry: %s %s", command, stats)
		}
	}
}
