package queue_test

import (
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"maps"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/drivertest"
	"github.com/batonlock/baton/driver/queue"
)

// A database stands for a server across a network, which has rows, optimistic
// transactions and a clock of its own.
type database struct {
	skew time.Duration
	// route decides what the network does to a request.
	route func() trip

	mu        sync.Mutex
	rows      map[string]row
	sequence  int64
	listeners map[string]driver.Listener
	inFlight  sync.WaitGroup
}

type row struct {
	data   []byte
	expiry time.Time
}

// A trip is the fate of one request.
type trip struct {
	there, back time.Duration
	conflict    bool // its first run is rolled back
	twice       bool // it is committed twice
	timesOut    bool // its caller gives up at once, but it goes on
	loseReply   bool
}

func newDatabase(t *testing.T, skew time.Duration, route func() trip) *database {
	db := &database{skew: skew, route: route, rows: map[string]row{}, listeners: map[string]driver.Listener{}}
	t.Cleanup(db.inFlight.Wait)
	return db
}

func (db *database) now() time.Time { return time.Now().Round(0).Add(db.skew) }

// names also does the work of a server's periodic clean-up.
func (db *database) names() []string {
	db.mu.Lock()
	defer db.mu.Unlock()
	maps.DeleteFunc(db.rows, func(_ string, r row) bool { return !r.expiry.After(db.now()) })
	return slices.Collect(maps.Keys(db.rows))
}

// run applies a request optimistically, until no other gets in between. The
// sequence is the version of all rows, so a row that comes and goes is noticed.
func (db *database) run(r queue.Request, conflict bool) queue.Reply {
	for ; ; conflict = false {
		db.mu.Lock()
		old, version := db.rows[r.Name], db.sequence
		db.mu.Unlock()
		var q queue.Queue
		if old.data != nil {
			if err := q.UnmarshalBinary(old.data); err != nil {
				return queue.Reply{Err: err}
			}
		}
		drawn := version
		tx := queue.Tx{Queue: &q, Now: db.now(), Next: func() int64 {
			drawn++
			return drawn
		}}
		reply := r.Apply(&tx)
		data, _ := q.AppendBinary(nil)

		db.mu.Lock()
		if conflict || db.sequence != version {
			db.mu.Unlock()
			continue
		}
		db.sequence, db.rows[r.Name] = drawn+1, row{data: data, expiry: q.Expiry()}
		listeners := maps.Clone(db.listeners)
		db.mu.Unlock()
		for _, n := range tx.Notices {
			if l := listeners[n.Session]; l != nil && n.Fence != 0 {
				l.Granted(n.ID, n.Fence, n.Span)
			} else if l != nil {
				l.Check(n.ID)
			}
		}
		return reply
	}
}

func (db *database) Open(l driver.Listener) driver.Session {
	c := connection{db, rand.Text()}
	db.mu.Lock()
	defer db.mu.Unlock()
	db.listeners[c.id] = l
	return queue.NewSession(c.id, c)
}

type connection struct {
	*database
	id string
}

func (c connection) Update(ctx context.Context, requests []queue.Request) []queue.Reply {
	trip, answer := c.route(), make(chan []queue.Reply, 1)
	c.inFlight.Go(func() {
		time.Sleep(trip.there)
		var replies []queue.Reply
		for _, r := range requests {
			replies = append(replies, c.run(r, trip.conflict))
			if trip.twice {
				c.run(r, false)
			}
		}
		time.Sleep(trip.back)
		answer <- replies
	})
	err := driver.Unavailable(errors.New("no reply"))
	if !trip.timesOut {
		select {
		case replies := <-answer:
			if !trip.loseReply {
				return replies
			}
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return slices.Repeat([]queue.Reply{{Err: err}}, len(requests))
}

func (c connection) Names(_ context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for _, name := range c.names() {
			if strings.HasPrefix(name, prefix) && !yield(name, nil) {
				return
			}
		}
	}
}

func (connection) Probe(context.Context) {}

func (c connection) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.listeners, c.id)
	return nil
}

// seeded makes a route that draws on one seeded source.
func seeded(seed uint64, route func(*mathrand.Rand) trip) func() trip {
	var mu sync.Mutex
	random := mathrand.New(mathrand.NewPCG(seed, 0))
	return func() trip {
		mu.Lock()
		defer mu.Unlock()
		return route(random)
	}
}

func jittery(random *mathrand.Rand) trip {
	delay := func() time.Duration { return time.Duration(random.IntN(2000)) * time.Microsecond }
	return trip{there: delay(), back: delay(), conflict: random.IntN(3) == 0, twice: random.IntN(5) == 0}
}

const year = 365 * 24 * time.Hour

// The suite loses requests and replies itself, where it can tell what must follow.
func TestConformanceOverANetwork(t *testing.T) {
	for name, skew := range map[string]time.Duration{"ClockAhead": 30 * year, "ClockBehind": -20 * year} {
		t.Run(name, func(t *testing.T) {
			drivertest.Run(t, drivertest.Harness{
				Remote:   true,
				Strict:   true,
				Wrap:     synctest.Test,
				NewStore: func(t *testing.T) driver.Store { return newDatabase(t, skew, seeded(1, jittery)) },
				Litter:   func(_ *testing.T, s driver.Store) int { return len(s.(*database).names()) },
				Delete: func(_ *testing.T, s driver.Store, name string) {
					db := s.(*database)
					db.mu.Lock()
					defer db.mu.Unlock()
					delete(db.rows, name)
					db.sequence++
				},
			})
		})
	}
}

// The holds are for an hour, so one that a late request brings back stops the rest.
func TestLateRequestsAndLostRepliesLeaveNothing(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			db := newDatabase(t, year, seeded(seed, func(random *mathrand.Rand) trip {
				trip := jittery(random)
				switch random.IntN(10) {
				case 0:
					trip.timesOut, trip.there = true, time.Duration(random.IntN(5000))*time.Millisecond
				case 1:
					trip.loseReply = true
				}
				return trip
			}))
			var clients sync.WaitGroup
			var mu sync.Mutex
			var fence int64
			for range 4 {
				c := baton.New(db)
				defer c.Close()
				clients.Go(func() {
					for range 10 {
						h, err := c.Lock(t.Context(), "n", baton.TTL(time.Hour), baton.Wait(time.Minute))
						if err != nil {
							if errors.Is(err, baton.ErrBusy) {
								t.Errorf("seed %d: %v", seed, err)
							}
							continue
						}
						if !mu.TryLock() {
							t.Errorf("seed %d: two holders", seed)
							return
						}
						if h.Fence() <= fence {
							t.Errorf("seed %d: fence %d follows %d", seed, h.Fence(), fence)
						}
						fence = h.Fence()
						time.Sleep(5 * time.Millisecond)
						mu.Unlock()
						_ = h.Unlock(t.Context()) // the client retries one that fails
					}
				})
			}
			clients.Wait()
			time.Sleep(2 * queue.TombstoneLife)
			if names := db.names(); len(names) > 0 || fence == 0 {
				t.Errorf("seed %d: %v is left, and the last fence was %d", seed, names, fence)
			}
		})
	}
}

func TestDeadlinesCountFromTheRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newDatabase(t, -year, func() trip { return trip{there: time.Second, back: 2 * time.Second} }).Open(nil)
		c, sent := driver.Claim{Name: "n", ID: "A", Life: time.Minute}, time.Now()
		if status, err := s.Acquire(t.Context(), c, false); err != nil || status.Until.Sub(sent) != c.Life {
			t.Errorf("granted for %v from the request, with error %v", status.Until.Sub(sent), err)
		}
		batch, sent := []driver.Renewal{{Claim: c, For: time.Hour}}, time.Now()
		if s.Renew(t.Context(), batch); batch[0].Err != nil || batch[0].Until.Sub(sent) != time.Hour {
			t.Errorf("renewed for %v from the request, with error %v", batch[0].Until.Sub(sent), batch[0].Err)
		}
	})
}
