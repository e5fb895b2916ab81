package zkstore

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
)

// crowd submits one change for each "dir/node" while maxInFlight others are in
// flight. It returns the transactions that followed those, and each caller's error.
// The store refuses the node "refused", and does not answer for "unanswered".
func crowd(t *testing.T, paths ...string) (sent []string, errs map[string]error) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		answer, over := make(chan struct{}), make(chan struct{})
		s := newTxnBatcher(func(ch change) (results []zk.MultiResponse, err error) {
			var names []string
			for _, op := range ch {
				names = append(names, op.(*zk.DeleteRequest).Path)
				results = append(results, zk.MultiResponse{String: names[len(names)-1]})
			}
			text := strings.Join(names, " ")
			if text == "ahead" {
				select {
				case <-answer:
				case <-over:
				}
				return results, nil
			}
			mu.Lock()
			defer mu.Unlock()
			switch sent = append(sent, text); {
			case strings.Contains(text, "unanswered"):
				return nil, zk.ErrConnectionClosed
			case strings.Contains(text, "refused"):
				return results, zk.ErrNoNode
			}
			return results, nil
		})
		errs = map[string]error{}
		for _, p := range append(slices.Repeat([]string{"ahead"}, maxInFlight), paths...) {
			go func() {
				var ch change
				ch.delete(p, anyVersion)
				dir, _ := path.Split(p)
				results, err := s.submit(ch, dir)
				if err == nil && (len(results) != 1 || results[0].String != p) {
					t.Errorf("%s got the results %v", p, results)
				}
				mu.Lock()
				defer mu.Unlock()
				errs[p] = err
			}()
			synctest.Wait()
		}
		answer <- struct{}{}
		synctest.Wait()
		close(over)
		synctest.Wait()
	})
	return sent, errs
}

func TestClaimsOnOneNameShareNoTransaction(t *testing.T) {
	sent, _ := crowd(t, "a/1", "b/1", "release", "other", "a/2", "c/1")
	if want := []string{"a/1 b/1 release other", "a/2 c/1"}; !slices.Equal(sent, want) {
		t.Errorf("sent %q, want %q", sent, want)
	}
}

func TestRefusedChangeFailsNoOther(t *testing.T) {
	_, errs := crowd(t, "a/1", "b/refused", "c/1")
	ok(t, errors.Join(errs["a/1"], errs["c/1"]))
	is(t, errs["b/refused"], zk.ErrNoNode)
}

func TestUnansweredTransactionIsNotSentAgain(t *testing.T) {
	sent, errs := crowd(t, "a/1", "b/unanswered")
	is(t, errs["a/1"], zk.ErrConnectionClosed)
	if len(sent) != 1 {
		t.Errorf("sent %q, want one transaction", sent)
	}
}

// It runs alone, since callers that are starved arrive too far apart to share anything.
func TestCrowdOnTheLargestNamesSharesTransactions(t *testing.T) {
	z := testenv.StartZooKeeper(t, "-Dznode.container.checkIntervalMs=600000")
	root, link := "/"+strings.Repeat("r", maxRootLen-1), testenv.StartProxy(t, z.Addr)
	c, op, label := clientAt(t, root, link.Addr), operator(t, z.Addr), baton.Label(strings.Repeat("\x00", 256))
	const names = maxInFlight + 2*maxShared
	nameOf := func(i int) string { return fmt.Sprintf("%s%03d", strings.Repeat("/", 1021), i) }
	each := func(do func(i int)) {
		var callers sync.WaitGroup
		for i := range names {
			callers.Go(func() { do(i) })
		}
		callers.Wait()
	}
	var turns [names]turns
	cycle := func(i int) {
		if err := c.Do(t.Context(), nameOf(i), turns[i].take, label); err != nil {
			t.Error(err)
		}
	}
	each(cycle) // from now on the client knows the names' nodes

	link.SetLatency(patience / 100) // so that the callers meet
	var holds [names]*baton.Hold
	var errs [names]error
	each(func(i int) { holds[i], errs[i] = c.TryLock(t.Context(), nameOf(i), label) })
	ok(t, errors.Join(errs[:]...))
	fences := map[int64]bool{}
	for i, h := range holds {
		ok(t, turns[i].take(context.Background(), h))
		fences[h.Fence()] = true
	}
	if len(fences) > names/2 {
		t.Errorf("%d claims took %d transactions", names, len(fences))
	}

	// Every tenth release is refused, and must not take its fellows with it.
	for i := 0; i < names; i += 10 {
		dir := root + "/" + escape(nameOf(i))
		ok(t, op.Delete(path.Join(dir, children(t, op, dir)[0]), anyVersion))
	}
	each(func(i int) {
		if err := holds[i].Unlock(t.Context()); errors.Is(err, baton.ErrLost) != (i%10 == 0) || err != nil && i%10 != 0 {
			t.Errorf("unlock %d: %v", i, err)
		}
	})
	link.SetLatency(0)
	each(cycle)
}
