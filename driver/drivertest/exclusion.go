package drivertest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/batonlock/baton"
)

var exclusionTests = []func(*env){
	conflictingHoldsNeverOverlap,
	exclusiveConflictsWithEveryMode,
	sharedHoldsOverlap,
	permitsAddUpToTheLimit,
	smallestLimitApplies,
	missingModesAreUnsupported,
	lockingUnderOwnContextIsADeadlock,
	distinctNamesAreIndependent,
}

// A ledger is what the holders of one name see of each other.
type ledger struct {
	mu     sync.Mutex
	inside map[string]int   // by mode
	fences map[string]int64 // the highest so far, by mode
}

func (l *ledger) enter(mode string, limit int, fence int64) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inside[mode]++
	for other, n := range l.inside {
		if n > 0 && (other != mode || n > limit) {
			err = fmt.Errorf("conflicting holds: %v", l.inside)
		}
		if (other != mode || limit == 1) && fence <= l.fences[other] {
			err = fmt.Errorf("%s fence %d follows %s fence %d", mode, fence, other, l.fences[other])
		}
	}
	l.fences[mode] = max(l.fences[mode], fence)
	return err
}

func (l *ledger) leave(mode string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inside[mode]--
}

func conflictingHoldsNeverOverlap(e *env) {
	const callers, rounds = 9, 12
	type mode struct {
		name  string
		limit int
		opt   baton.Option
	}
	modes := []mode{{"exclusive", 1, nil}}
	if !e.NoShared {
		modes = append(modes, mode{"shared", callers, baton.Shared()})
	}
	if !e.NoPermits {
		modes = append(modes, mode{"permit", 2, baton.Permits(1, 2)})
	}
	clients := []*baton.Client{e.client(), e.client(), e.client()}
	l := ledger{inside: map[string]int{}, fences: map[string]int64{}}
	var wg sync.WaitGroup
	for i := range callers {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			for range rounds {
				m := modes[random.IntN(len(modes))]
				err := clients[i%len(clients)].Do(e.Context(), name, func(_ context.Context, h *baton.Hold) error {
					defer l.leave(m.name)
					defer time.Sleep(time.Millisecond)
					return l.enter(m.name, m.limit, h.Fence())
				}, m.opt, baton.Wait(3*patience))
				if err != nil {
					e.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
}

func exclusiveConflictsWithEveryMode(e *env) {
	a, b := e.client(), e.client()
	e.eachMode(func(mode baton.Option) {
		first := e.take(a)
		e.busy(a, mode)
		e.busy(b, mode)
		e.unlock(first)

		second := e.take(b, mode)
		e.fencedAfter(second, first)
		e.busy(a)
		e.unlock(second)
	})
}

func sharedHoldsOverlap(e *env) {
	e.skipIf(e.NoShared, "shared mode")
	a, b := e.client(), e.client()
	first, second := e.take(a, baton.Shared()), e.take(b, baton.Shared())
	if !e.NoPermits {
		e.busy(a, baton.Permits(1, 5))
	}
	e.unlock(first)
	e.busy(a)
	e.unlock(second)
	e.fencedAfter(e.take(a), second)
}

func permitsAddUpToTheLimit(e *env) {
	e.skipIf(e.NoPermits, "permits")
	a, b := e.client(), e.client()
	two := e.take(a, baton.Permits(2, 5))
	e.take(b, baton.Permits(2, 5))
	e.busy(b, baton.Permits(2, 5))
	e.take(a, baton.Permits(1, 5))
	e.busy(b, baton.Permits(1, 5))
	e.unlock(two)
	e.busy(b, baton.Permits(3, 5))
	e.take(b, baton.Permits(2, 5))
}

func smallestLimitApplies(e *env) {
	e.skipIf(e.NoPermits, "permits")
	e.skipIf(!e.Strict, "Harness.Strict")
	c, three, five := e.client(), baton.Permits(1, 3), baton.Permits(1, 5)
	e.take(c, five)
	small := e.take(e.client(), three)
	e.take(c, five)
	e.busy(c, five)
	waiter := e.queue(e.client(), five)
	e.unlock(small)
	e.granted(waiter)
	e.busy(c, three)
	e.take(c, five)
	e.take(c, five)
	e.busy(c, five)
}

func missingModesAreUnsupported(e *env) {
	e.skipIf(!e.NoShared && !e.NoPermits, "a store that lacks a mode")
	c := e.client()
	if e.NoShared {
		_, err := c.Lock(e.Context(), name, baton.Shared())
		e.is(err, baton.ErrUnsupported)
	}
	if e.NoPermits {
		_, err := c.Lock(e.Context(), name, baton.Permits(1, 2))
		e.is(err, baton.ErrUnsupported)
	}
	e.take(c)
}

func lockingUnderOwnContextIsADeadlock(e *env) {
	c := e.client()
	e.eachMode(func(mode baton.Option) {
		e.ok(c.Do(e.Context(), name, func(ctx context.Context, _ *baton.Hold) error {
			return c.Do(ctx, "other", func(ctx context.Context, _ *baton.Hold) error {
				_, err := c.TryLock(ctx, name)
				e.is(err, baton.ErrDeadlock)
				return nil
			})
		}, mode))
	})
}

var awkwardNames = []string{
	"a", "A", "a/b", "a/", "/a", "ab", "a:b", "a%2Fb", "a b", "a\nb", "a\x00b", `a\b`, ".", "..", "../a", " ",
	"{a}", "{a}b", "a{}b", "}a", "{{a}", "*", "a*", "a?", "[a]", `"`, "订单:1", "\u00e9", "e\u0301", "🔒", "fence",
	strings.Repeat("x", 1024), strings.Repeat("x", 1023) + "y", strings.Repeat("/", 1024),
}

func distinctNamesAreIndependent(e *env) {
	a, b := e.client(), e.client()
	var holds []*baton.Hold
	for _, name := range awkwardNames {
		h, err := a.TryLock(e.Context(), name)
		e.ok(err)
		holds = append(holds, h)
	}
	e.lists(b, "", awkwardNames...)
	for i, name := range awkwardNames {
		_, err := b.TryLock(e.Context(), name)
		e.is(err, baton.ErrBusy)
		e.ok(holds[i].Extend(e.Context(), time.Minute))
		e.unlock(holds[i])
	}
	e.lists(b, "")
}
