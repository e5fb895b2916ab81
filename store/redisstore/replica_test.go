package redisstore_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store/redisstore"
)

// A pair is a primary, and a replica that reaches it through link.
type pair struct {
	primary, replica *testenv.Redis
	link             *testenv.Proxy
}

func startPair(t *testing.T) pair {
	primary := testenv.StartRedis(t)
	link := testenv.StartProxy(t, primary.Addr)
	return pair{primary, testenv.StartReplica(t, link.Addr), link}
}

func (p pair) killReplica(t *testing.T) {
	p.replica.Kill()
	testenv.Eventually(t, patience, "the primary to miss its replica", func() bool { return p.primary.Info("connected_slaves") == "0" })
}

func TestReplicaConformance(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	conform(t, p.primary.Client(), func(opts ...redisstore.Option) (*redisstore.Store, error) {
		return redisstore.FromURL(p.primary.URL(), opts...)
	})
}

// Every resend finds the claim already there, and must wait all the same.
func TestReplicaStalledFailsAnAcquireAndLeavesNothing(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	c := connect(t, p.primary.URL())
	cycle(t, c, "a")
	p.link.Blackhole()
	for _, c := range []*baton.Client{c, connect(t, p.primary.URL())} {
		_, err := c.TryLock(t.Context(), "a")
		wantErr(t, err, baton.ErrUnavailable)
		testenv.Eventually(t, 5*time.Second, "the claim to be withdrawn", func() bool {
			return p.primary.Client().Exists(t.Context(), "baton:a").Val() == 0
		})
	}
	p.link.Heal()
	cycle(t, c, "a")
}

func TestReplicaIsAwaitedByAnAcquireResentOnANewConnection(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	proxy := testenv.StartProxy(t, p.primary.Addr)
	c := connect(t, proxy.URL())
	cycle(t, c, "a")
	p.link.Blackhole()
	dropped := proxy.DropReply(testenv.Containing("evalsha", "baton:a"))
	_, err := c.TryLock(t.Context(), "a")
	wantErr(t, err, baton.ErrUnavailable)
	if !dropped.Fired() || !strings.Contains(err.Error(), "0 of 1 replicas") {
		t.Errorf("reply dropped: %v; error: %v", dropped.Fired(), err)
	}
}

func TestReplicaMustHaveAHandOver(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	holder, waiter, o := connect(t, p.primary.URL()), connect(t, p.primary.URL()), newExclusionChecker(t)
	h := o.lock(holder, "a")
	next := o.await(waiter, "a")
	p.link.Blackhole()
	wantErr(t, h.Unlock(t.Context()), baton.ErrUnreleased)
	select {
	case <-next:
		t.Fatal("the waiter holds a lock that no replica has")
	case <-time.After(2 * time.Second):
	}
	p.link.Heal()
	token := o.granted(next).Token()
	if got := p.replica.Client().Get(t.Context(), "baton:a").Val(); !strings.Contains(got, token) {
		t.Errorf("the replica has %q", got)
	}
}

func TestAnotherClientsWaiverDoesNotSpareAHandOverTheReplica(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	holder, waiter, o := connect(t, p.primary.URL()+"?replicas=0"), connect(t, p.primary.URL()), newExclusionChecker(t)
	handOver(t, holder, waiter, "a") // so that the waiter is subscribed
	h := o.lock(holder, "a")
	next := o.await(waiter, "a")
	p.link.Blackhole()
	must(t, h.Unlock(t.Context()))
	select {
	case <-next:
		t.Fatal("the waiter holds a lock that no replica has")
	case <-time.After(time.Second):
	}
	p.link.Heal()
	o.granted(next)
}

func TestReplicaCountCanBeDemanded(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	cycle(t, connect(t, p.primary.URL()+"?replicas=1"), "a")
	c := connect(t, p.primary.URL()+"?replicas=2")
	_, err := c.TryLock(t.Context(), "a")
	if !errors.Is(err, baton.ErrUnavailable) || !strings.Contains(err.Error(), "of 2 replicas") {
		t.Fatalf("got %v, want too few replicas", err)
	}
	testenv.StartReplica(t, p.primary.Addr)
	cycle(t, c, "a")
}

func TestReplicaWaitDeniedIsUnsafeUnlessWaived(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	must(t, p.primary.Client().Do(t.Context(), "acl", "setuser", "app", "on", ">pw", "~*", "&*", "+@all", "-wait").Err())
	url := "redis://app:pw@" + p.primary.Addr
	_, err := connect(t, url).Lock(t.Context(), "a", baton.Wait(patience))
	if !errors.Is(err, baton.ErrUnsafe) || !strings.Contains(err.Error(), "replicas=0") {
		t.Fatalf("got %v, want ErrUnsafe with the waiver", err)
	}
	_, err = connect(t, url+"?replicas=0").Lock(t.Context(), "a", baton.Wait(5*time.Second))
	must(t, err)
}

func TestReplicaLostRenewsButGrantsNothingNew(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	c, idle, o := connect(t, p.primary.URL()), connect(t, p.primary.URL()), newExclusionChecker(t)
	cycle(t, idle, "idle")
	h := o.lock(c, "held")
	start := time.Now()
	p.killReplica(t)
	_, err := c.TryLock(t.Context(), "new", baton.Wait(5*time.Second))
	if !errors.Is(err, baton.ErrUnavailable) || !strings.Contains(err.Error(), "last replica") {
		t.Fatalf("got %v, want a pause", err)
	}
	o.lock(c, "new")
	if took := time.Since(start); took < driver.DefaultLease {
		t.Errorf("granted after %v", took)
	}
	must(t, context.Cause(h.Context()))
	must(t, h.Unlock(t.Context()))

	// A client that slept through it all asks for the replica once, not for ever.
	cycle(t, idle, "idle")
	before := waitStats(t, p.primary)
	cycle(t, idle, "idle")
	if after := waitStats(t, p.primary); after != before {
		t.Errorf("WAIT is still sent: %s, then %s", before, after)
	}
}
