package zkstore

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
)

// longName has the longest path that a name can have.
func longName(i int) string { return fmt.Sprintf("%s%06d", strings.Repeat("é", 509), i) }

// The server has the stock jute.maxbuffer, and the paths come to more than twice that.
func TestServerRestartsAfterAClientWithManyClaimsDies(t *testing.T) {
	t.Parallel()
	z, root := testenv.StartZooKeeper(t, "maxSessionTimeout=8000"), newRoot()
	session := newSession(storeAt(t, root, []string{z.Addr}), &counter{})
	var jobs []func()
	for i := range 750 {
		jobs = append(jobs, func() {
			c := newClaim()
			c.Name = longName(i / 2) // a holder and a waiter
			if _, err := session.Acquire(t.Context(), c, true); err != nil {
				t.Error(err)
			}
		})
	}
	runParallel(jobs)
	ok(t, session.Close()) // which leaves its sessions to expire
	testenv.Eventually(t, 2*patience, "the nodes to go", func() bool { return z.Metric("ephemerals_count") == 0 })
	take(t, clientAt(t, root, z.Addr), "logged after the expiry", baton.TTL(time.Hour))

	z.Kill()
	z.Start()
	z.AwaitServing()
	_, err := clientAt(t, root, z.Addr).TryLock(t.Context(), "logged after the expiry")
	is(t, err, baton.ErrBusy)
}

func TestClaimsBeyondTheLimitAreRefused(t *testing.T) {
	testenv.Slow(t, "takes thousands of locks")
	t.Parallel()
	z := testenv.StartZooKeeper(t, testenv.StockLimits)
	c := clientAt(t, "/"+strings.Repeat("r", maxRootLen-1), z.Addr)
	first := take(t, c, longName(0), baton.Lease(time.Minute))
	const fit = maxConns * (pathBudget / (maxRootLen + 3*1024 + 64))
	var refused atomic.Int32
	var jobs []func()
	for i := range fit + maxConns {
		jobs = append(jobs, func() {
			_, err := c.TryLock(t.Context(), longName(i+1), baton.Lease(time.Minute))
			if errors.Is(err, baton.ErrUnsupported) && strings.Contains(err.Error(), "40 ZooKeeper sessions") {
				refused.Add(1)
			} else if err != nil {
				t.Error(err)
			}
		})
	}
	runParallel(jobs)
	if n := refused.Load(); n == 0 || n > maxConns+1 {
		t.Fatalf("%d claims were refused, want at most the last %d", n, maxConns+1)
	}
	ok(t, first.Unlock(t.Context()))
	take(t, c, longName(0), baton.Lease(time.Minute))
}
