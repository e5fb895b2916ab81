package queue

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

const limit = 3

// compatible is the rule in the users' words, written apart from Queue.fits.
func compatible(claims []driver.Claim) bool {
	modes, permits := map[driver.Mode]int{}, 0
	for _, c := range claims {
		modes[c.Mode]++
		permits += c.Permits
	}
	return len(modes) <= 1 && modes[driver.Exclusive] <= 1 && permits <= limit
}

func claimsOf(records []Record) (claims []driver.Claim) {
	for _, r := range records {
		claims = append(claims, r.Claim)
	}
	return claims
}

// A world plays random steps on one queue, and remembers what it was promised.
type world struct {
	*testing.T
	random  *rand.Rand
	queue   Queue
	replica Queue // decoded from queue, over and over
	now     time.Time
	counter int64

	claims    []driver.Claim
	arrival   map[string]int       // of each claim that is in the queue
	arrivals  int                  // so far
	fences    map[string]int64     // of each holder
	highest   int64                // fence so far
	promised  map[string]time.Time // a holder must stay until then
	confirmed map[int64]time.Time  // when each fence was first reported
	asksAt    map[string]time.Time // when each waiter will ask again
	handed    int                  // grants to waiters
}

func sessionOf(c driver.Claim) string { return c.Owner.Label }

func (w *world) newClaim() driver.Claim {
	c := driver.Claim{
		ID:    fmt.Sprint(len(w.claims)),
		Owner: driver.Owner{Label: fmt.Sprint(w.random.IntN(3))},
		Mode:  driver.Mode(w.random.IntN(3)),
		Life:  time.Duration(1+w.random.IntN(5)) * time.Second,
		Fixed: w.random.IntN(4) == 0,
	}
	if c.Mode == driver.Permit {
		c.Permits, c.Limit = 1+w.random.IntN(limit), limit
	}
	if w.random.IntN(5) == 0 {
		c.MinHold = time.Second
	}
	w.claims = append(w.claims, c)
	return c
}

func (w *world) act(tx *Tx) {
	action := w.random.IntN(12)
	if action < 3 || len(w.claims) == 0 {
		w.acquire(tx, w.newClaim())
		return
	}
	c := w.claims[len(w.claims)-1-w.random.IntN(min(len(w.claims), 6))]
	switch action {
	case 3, 4, 5:
		w.acquire(tx, c)
	case 6:
		if left, err := tx.Renew(sessionOf(c), c.ID, c.Life); err == nil {
			if left < c.Life {
				w.Fatalf("renewed for %v, want %v", left, c.Life)
			}
			w.promised[c.ID] = w.now.Add(left)
		}
	case 7:
		if c.Mode == driver.Exclusive {
			_ = tx.Downgrade(c.ID)
		}
	case 8:
		now := w.random.IntN(2) == 0
		if tx.Revoke(c.ID, now); now || c.Fixed {
			delete(w.promised, c.ID)
		}
	default:
		_ = tx.Release(sessionOf(c), c.ID, driver.Leave{Unsure: w.random.IntN(4) == 0})
		delete(w.promised, c.ID)
	}
}

func (w *world) acquire(tx *Tx, c driver.Claim) {
	if status, err := tx.Acquire(sessionOf(c), c, w.random.IntN(4) > 0); err == nil && status.Fence != 0 {
		w.promised[c.ID] = w.now.Add(c.Life)
		if _, repeated := w.confirmed[status.Fence]; !repeated {
			w.confirmed[status.Fence] = w.now
		}
		if r := w.queue.holder(c.ID); c.MinHold > 0 && !r.NotBefore.Equal(w.confirmed[status.Fence].Add(c.MinHold)) {
			w.Fatalf("the minimum hold of claim %s does not count from its first confirmation", c.ID)
		}
	} else if status.Ticket != 0 {
		w.asksAt[c.ID] = w.now.Add(status.Recheck)
	}
}

// verify checks a settled queue against the one before.
func (w *world) verify(tx *Tx) {
	q := &w.queue
	holders, waiters := claimsOf(q.Holders), q.waiters.records()
	if !compatible(holders) {
		w.Fatalf("conflicting holders: %+v", holders)
	}
	if len(waiters) > 0 && compatible(append(holders, waiters[0].Claim)) {
		w.Fatalf("%+v waits, though it fits with %+v", waiters[0].Claim, holders)
	}
	for _, n := range tx.Notices {
		w.asksAt[n.ID] = w.now
	}
	if len(waiters) > 0 && w.asksAt[waiters[0].Claim.ID].After(q.nextEnd()) {
		w.Fatalf("%+v will sleep through the end of a holder", waiters[0].Claim)
	}
	for id, until := range w.promised {
		if until.After(w.now) && q.holder(id) == nil {
			w.Fatalf("claim %s was dropped %v early", id, until.Sub(w.now))
		}
	}

	arrival, last := map[string]int{}, 0
	for _, r := range slices.Concat(q.Holders, waiters) {
		n, known := w.arrival[r.Claim.ID]
		if !known {
			w.arrivals++
			n = w.arrivals
		}
		if n < last {
			w.Fatalf("claim %s was overtaken", r.Claim.ID)
		}
		arrival[r.Claim.ID], last = n, n
	}

	fences := map[string]int64{}
	for _, r := range q.Holders {
		c := r.Claim
		fence, held := w.fences[c.ID]
		if held && fence != c.Fence || !held && c.Fence <= w.highest {
			w.Fatalf("claim %s has fence %d; it had %d, and the highest was %d", c.ID, c.Fence, fence, w.highest)
		}
		if _, waited := w.arrival[c.ID]; waited && !held {
			w.handed++
			if !slices.ContainsFunc(tx.Notices, func(n Notice) bool { return n.Session == sessionOf(c) && n.ID == c.ID && n.Fence == c.Fence }) {
				w.Fatalf("waiter %s was granted and not told", c.ID)
			}
		}
		fences[c.ID], w.highest = c.Fence, max(w.highest, c.Fence)
	}
	w.arrival, w.fences = arrival, fences
}

func (w *world) step(act func(*Tx)) {
	tx := &Tx{Queue: &w.queue, Now: w.now, Next: func() int64 {
		w.counter++
		return w.counter
	}}
	tx.Inspect()
	w.verify(tx)
	tx.Notices = nil
	act(tx)
	w.verify(tx)
	w.verifyEncoding()
}

// verifyEncoding checks that what a queue keeps of earlier encodings is never stale.
func (w *world) verifyEncoding() {
	if w.random.IntN(3) > 0 {
		return
	}
	data, _ := w.queue.AppendBinary(nil)
	if err := w.replica.UnmarshalBinary(data); err != nil || !sameQueue(&w.replica, &w.queue) {
		w.Fatalf("%+v was decoded as %+v, with error %v", w.queue, w.replica, err)
	}
	if w.random.IntN(4) == 0 {
		w.queue, w.replica = w.replica, w.queue
	}
}

func TestRandomHistoriesKeepExclusionOrderAndFences(t *testing.T) {
	for seed := range uint64(50) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := &world{T: t, random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(0, 0), promised: map[string]time.Time{},
				confirmed: map[int64]time.Time{}, asksAt: map[string]time.Time{}}
			for range 400 {
				w.now = w.now.Add(time.Duration(w.random.IntN(5)) * 100 * time.Millisecond)
				w.step(w.act)
			}
			if w.handed == 0 {
				t.Error("no waiter was ever granted")
			}
			w.now = times.Later(w.now, w.queue.Expiry())
			w.step(func(*Tx) {})
			if q := w.queue; len(q.Holders)+len(q.waiters.list)+len(q.sessions.list)+len(q.tombstones.list) > 0 {
				t.Errorf("%+v is left after the queue's expiry", q)
			}
		})
	}
}
