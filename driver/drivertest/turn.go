package drivertest

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
)

var turnTests = []func(*env){
	hotLockKeepsEveryPromise,
	closeOnAHotLockFreesOnlyWhatIsUnlocked,
	passMovesAlongReservedFences,
	passNeverJumpsTheQueue,
	passLeavesARevokedHolderRevoked,
}

func hotLockKeepsEveryPromise(e *env) {
	const clients, callers, rounds = 3, 5, 12
	var inside atomic.Int32
	var fence atomic.Int64
	var tokens sync.Map
	onlooker := e.client()
	e.unlock(e.take(onlooker))
	hold := func(c *baton.Client, random *rand.Rand) error {
		patience := time.Minute
		if random.IntN(8) == 0 {
			patience = time.Duration(random.IntN(10)) * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(e.Context(), patience)
		defer cancel()
		h, err := c.Lock(ctx, name)
		if errors.Is(err, context.DeadlineExceeded) && patience < time.Minute {
			return nil
		} else if err != nil {
			return err
		}
		if earlier := fence.Swap(h.Fence()); inside.Add(1) > 1 || earlier >= h.Fence() {
			e.Errorf("fence %d has company, or follows fence %d", h.Fence(), earlier)
		}
		time.Sleep(time.Millisecond)
		use := random.IntN(12)
		if use < 2 { // its own client knows at once, and others by the time that they have the token
			by := []*baton.Client{c, onlooker}[use]
			if by == onlooker {
				h.Token()
			}
			if info, err := by.Inspect(e.Context(), name); err != nil || len(info.Holders) != 1 || info.Holders[0].Fence != h.Fence() {
				e.Errorf("fence %d holds, and Inspect gives %+v, %v", h.Fence(), info.Holders, err)
			}
		}
		inside.Add(-1)
		if err := h.Unlock(e.Context()); err != nil || use > 3 {
			return err
		}
		if _, repeated := tokens.LoadOrStore(h.Token(), true); repeated {
			e.Error("two holds have one token")
		}
		if err := onlooker.Unlock(e.Context(), name, h.Token()); !errors.Is(err, baton.ErrNotHeld) {
			e.Errorf("the token of a hold that is over gave %v", err)
		}
		return nil
	}
	var running sync.WaitGroup
	for i := range uint64(clients) {
		c := e.client()
		for j := range uint64(callers) {
			running.Go(func() {
				random := rand.New(rand.NewPCG(i, j))
				for range rounds {
					if err := hold(c, random); err != nil {
						e.Errorf("unexpected error: %v", err)
						return
					}
				}
			})
		}
	}
	running.Wait()
	e.eventually(patience, "the claims to go", func() bool { return e.unused(onlooker) })
	e.awaitNoLitter()
}

func closeOnAHotLockFreesOnlyWhatIsUnlocked(e *env) {
	rival := e.client()
	for round := range 8 {
		c, keeps := baton.New(e.store), round%2 == 0
		var holds atomic.Int32
		hot, kept := make(chan struct{}), make(chan *baton.Hold, 1)
		var running sync.WaitGroup
		for range 8 {
			running.Go(func() {
				for range 1000 {
					h, err := c.Lock(e.Context(), name)
					if err != nil {
						return
					}
					if holds.Add(1) == int32(20+round) {
						if close(hot); keeps {
							kept <- h
							return
						}
					}
					time.Sleep(200 * time.Microsecond)
					if err := h.Unlock(e.Context()); err != nil {
						e.Errorf("Unlock: %v", err)
					}
				}
			})
		}
		<-hot
		e.ok(c.Close())
		if running.Wait(); keeps {
			e.busy(rival)
			e.unlock(<-kept)
		}
		e.unlock(e.granted(e.start(rival, baton.Wait(patience))))
	}
}

// A turn is a holder with three waiters of its own session behind it, and then a rival.
type turn struct {
	*env
	driver.Session
	driver.Passer
	claims []driver.Claim // the holder and those three, with their fences
	rivals driver.Session
	rival  driver.Claim
}

func (e *env) turn() *turn {
	t := &turn{env: e, Session: e.session(), rivals: e.session(), rival: e.claim()}
	var ok bool
	t.Passer, ok = t.Session.(driver.Passer)
	e.skipIf(!ok || e.NoOrder, "turns")
	t.claims = []driver.Claim{e.held(t.Session, e.claim()), e.claim(), e.claim(), e.claim()}
	batch := []driver.Request{{Claim: t.claims[1]}, {Claim: t.claims[2]}, {Claim: t.claims[3]}}
	t.QueueAll(e.Context(), batch)
	e.ok(errors.Join(batch[0].Err, batch[1].Err, batch[2].Err))
	e.ask(t.rivals, t.rival, true)
	late := e.claim()
	e.ask(t.Session, late, true)

	r, err := t.Pass(e.Context(), driver.Pass{Name: name, Holder: t.claims[0], Next: append(slices.Clone(t.claims[1:]), late)})
	if e.ok(err); len(r.Fences) != 3 || !r.Rivals || time.Until(r.Until) > driver.WaiterLife {
		e.Fatalf("got %+v, want fences for the three waiters before the rival", r)
	}
	for i, fence := range r.Fences {
		if t.claims[i+1].Fence = fence; fence <= t.claims[i].Fence {
			e.Fatalf("fence %d follows fence %d", fence, t.claims[i].Fence)
		}
	}
	return t
}

func (t *turn) pass(done []driver.Claim, holder driver.Claim) error {
	_, err := t.Pass(t.Context(), driver.Pass{Name: name, Done: done, Holder: holder})
	return err
}

func (t *turn) holds(c driver.Claim, waiters int) {
	t.Helper()
	q, err := t.rivals.Inspect(t.Context(), name)
	if t.ok(err); len(q.Holders) != 1 || q.Holders[0].ID != c.ID || q.Holders[0].Fence != c.Fence || len(q.Waiters) != waiters {
		t.Fatalf("the store has %+v, want the holder with fence %d, and %d waiters", q, c.Fence, waiters)
	}
}

func passMovesAlongReservedFences(e *env) {
	t := e.turn()
	for range 2 {
		e.ok(t.pass(t.claims[:2], t.claims[2]))
		t.holds(t.claims[2], 3)
	}
	e.is(t.pass(t.claims[:1], t.claims[1]), driver.ErrLost) // late
	t.holds(t.claims[2], 3)
	for range 2 {
		e.ok(t.pass(t.claims[2:], driver.Claim{}))
	}
	e.eventually(patience, "the rival to hold", func() bool {
		t.rival.Fence = e.ask(t.rivals, t.rival, true).Fence
		return t.rival.Fence != 0
	})
	if t.holds(t.rival, 1); t.rival.Fence <= t.claims[3].Fence {
		e.Fatalf("fence %d follows the reserved fence %d", t.rival.Fence, t.claims[3].Fence)
	}
}

func passNeverJumpsTheQueue(e *env) {
	t := e.turn()
	e.is(t.pass(nil, t.claims[1]), driver.ErrLost)
	t.holds(t.claims[0], 5)
	e.ok(t.pass(t.claims[:1], t.claims[1]))
	t.holds(t.claims[1], 4)
}

func passLeavesARevokedHolderRevoked(e *env) {
	t := e.turn()
	e.ok(t.pass(t.claims[:1], t.claims[1]))
	e.ok(t.rivals.Revoke(e.Context(), t.claims[1], false))
	e.is(t.pass(t.claims[:1], t.claims[1]), driver.ErrLost)
	batch := []driver.Renewal{{Claim: t.claims[1], For: time.Second}}
	t.Renew(e.Context(), batch)
	e.is(batch[0].Err, driver.ErrRevoked)
}
