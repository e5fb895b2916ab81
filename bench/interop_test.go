package main

import (
	"context"
	"testing"
	"time"

	"github.com/batonlock/baton/store/redisstore"
)

func connectUnprefixed(e *endpoint) (client, error) {
	return connectBaton(e, redisstore.Prefix(""), redisstore.RestartGrace(0))
}

func TestEmptyPrefixExcludesSetNXClientsBothWays(t *testing.T) {
	t.Parallel()
	for name, connectPeer := range map[string]func(*endpoint) (client, error){
		"SET NX": connectSetNX, "redsync": connectRedsync, "redislock": connectRedislock,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := &endpoint{addrs: oneRedis(t).addrs}
			own, peer := mustConnect(t, e, connectUnprefixed), mustConnect(t, e, connectPeer)
			t.Run("baton holds", func(t *testing.T) { testWaitsForHolder(t, own, peer) })
			t.Run("peer holds", func(t *testing.T) { testWaitsForHolder(t, peer, own) })
		})
	}
}

// testWaitsForHolder checks that waiter gets the lock after holder's release, and no sooner. A release fails if the
// other side has touched the key.
func testWaitsForHolder(t *testing.T, holder, waiter client) {
	ctx, cancel := context.WithTimeout(t.Context(), peerTTL-time.Second) // expiry must not stand in for the release
	defer cancel()
	unlock, err := holder.lock(ctx, t.Name())
	if err != nil {
		t.Fatal(err)
	}
	waited := make(chan error, 1)
	go func() {
		unlock, err := waiter.lock(ctx, t.Name())
		if err == nil {
			err = unlock(ctx)
		}
		waited <- err
	}()
	select {
	case err := <-waited:
		t.Fatalf("the waiter did not wait for the holder; its error: %v", err)
	case <-time.After(1500 * time.Millisecond): // longer than baton's re-check
	}
	if err := unlock(ctx); err != nil {
		t.Errorf("the holder's release: %v", err)
	}
	if err := <-waited; err != nil {
		t.Errorf("the waiter, after the release: %v", err)
	}
}
