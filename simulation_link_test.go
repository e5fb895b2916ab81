package baton

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/faulty"
	"github.com/batonlock/baton/internal/resend"
)

// longestRequest is the simulated store's own timeout.
const longestRequest = 3 * time.Second

var errDenied = errors.New("permission denied")

// A simulatedLink is one client's way to the store. Its faults hit one name, as those of
// a shard do, or all of them.
type simulatedLink struct {
	*faulty.Store
	start    time.Time
	outages  []outage
	deadName string // which it never reaches again after deadAt
	deadAt   time.Duration
	batches  bool
	latency  time.Duration // of each request, and of its reply

	mu         sync.Mutex
	tombstones map[string]bool // the ids that were released as unsure
}

type outage struct {
	from, to time.Duration
	name     string
	fault    faulty.Fault
}

func newSimulatedLink(store driver.Store, random *rand.Rand, faultless bool) *simulatedLink {
	l := &simulatedLink{start: time.Now(), batches: random.IntN(2) == 0, tombstones: map[string]bool{}}
	if random.IntN(2) == 0 {
		store = announcingStore{store}
	}
	l.Store = faulty.Wrap(store)
	if l.Set(l.route); faultless {
		return l
	}
	for range random.IntN(5) {
		from, delay := upTo(random, worldLife), upTo(random, longestRequest)
		l.outages = append(l.outages, outage{
			from: from, to: from + upTo(random, pick(random, time.Second, 5*time.Second, faultsEnd-worldLife)),
			name: pick(random, "", "", pick(random, worldNames...)),
			fault: pick(random, faulty.Refuse, faulty.LoseReply, faulty.Swallow(delay), faulty.DelayReply(delay),
				l.deliverLate(delay), pause, failWith(driver.ErrNotSent), failWith(ErrUnsafe), denyAcquires),
		})
	}
	if random.IntN(4) == 0 { // an outage from which one shard does not come back
		l.deadName, l.deadAt = pick(random, worldNames...), upTo(random, worldLife)
		l.outages = append(l.outages, outage{from: l.deadAt, to: l.deadAt + upTo(random, 20*time.Second), fault: pick(random, faulty.Refuse, faulty.LoseReply)})
	}
	if random.IntN(5) == 0 {
		l.Deafen()
	}
	return l
}

func (l *simulatedLink) route(ctx context.Context, r faulty.Request) error {
	send := r.Send
	r.Send = func(ctx context.Context) error {
		if l.latency > 0 {
			if !resend.Sleep(ctx, l.latency) {
				return ctx.Err()
			}
			defer resend.Sleep(ctx, l.latency)
		}
		l.mu.Lock()
		l.tombstones[r.Claim.ID] = l.tombstones[r.Claim.ID] || r.Leave.Unsure
		refused := l.tombstones[r.Claim.ID] && r.Op == faulty.Acquire
		l.mu.Unlock()
		if refused {
			return ErrLost
		}
		return send(ctx)
	}
	now := time.Since(l.start)
	if r.Claim.Name == l.deadName && r.Op != faulty.Probe && now >= l.deadAt {
		return faulty.ErrDown
	}
	for _, o := range l.outages {
		if o.from <= now && now < o.to && (o.name == "" || o.name == r.Claim.Name) {
			return o.fault(ctx, r)
		}
	}
	return r.Send(ctx)
}

// deliverLate fails a request at once, and lets it reach the store after d.
func (*simulatedLink) deliverLate(d time.Duration) faulty.Fault {
	return func(_ context.Context, r faulty.Request) error {
		if r.Op == faulty.Acquire || r.Op == faulty.Release || r.Op == faulty.Pass || r.Op == faulty.SetValue {
			time.AfterFunc(d, func() { _ = r.Send(context.Background()) })
		}
		return faulty.ErrDown
	}
}

func failWith(err error) faulty.Fault {
	return func(ctx context.Context, r faulty.Request) error {
		if r.Op == faulty.Release && errors.Is(err, ErrUnsafe) {
			return r.Send(ctx) // a store that is unsafe still lets go
		}
		return err
	}
}

func denyAcquires(ctx context.Context, r faulty.Request) error {
	if r.Op == faulty.Acquire {
		return errDenied
	}
	return r.Send(ctx)
}

func pause(ctx context.Context, r faulty.Request) error {
	if r.Op != faulty.Acquire {
		return r.Send(ctx)
	}
	*r.Status = driver.Status{Pause: 2 * time.Second, PauseReason: "it has just started", Recheck: driver.Heartbeat}
	return nil
}

func (l *simulatedLink) Open(listener driver.Listener) driver.Session {
	session := l.Store.Open(listener)
	if l.batches {
		return batchingSession{session.(fullSession)}
	}
	return session
}

// A fullSession has every optional part but batches.
type fullSession interface {
	driver.Session
	driver.Passer
	driver.ValueKeeper
	driver.Watcher
}

type batchingSession struct{ fullSession }

func (s batchingSession) TryAll(ctx context.Context, batch []driver.Request) {
	each(batch, func(r *driver.Request) { r.Status, r.Err = s.Acquire(ctx, r.Claim, false) })
}

func (s batchingSession) ReleaseAll(ctx context.Context, batch []driver.Request) {
	each(batch, func(r *driver.Request) { r.Err = s.Release(ctx, r.Claim, r.How) })
}

func each(batch []driver.Request, do func(*driver.Request)) {
	var requests sync.WaitGroup
	for i := range batch {
		requests.Go(func() { do(&batch[i]) })
	}
	requests.Wait()
}

// An announcingStore tells a waiter of its grant, as Redis does, in place of having it ask.
type announcingStore struct{ driver.Store }

func (s announcingStore) Open(l driver.Listener) driver.Session {
	a := &announcer{Listener: l, claims: map[string]queuedClaim{}}
	a.fullSession = s.Store.Open(a).(fullSession)
	return a
}

type announcer struct {
	fullSession
	driver.Listener

	mu     sync.Mutex
	claims map[string]queuedClaim
}

type queuedClaim struct {
	name  string
	since time.Time
}

func (a *announcer) Acquire(ctx context.Context, c driver.Claim, queue bool) (driver.Status, error) {
	a.mu.Lock()
	if _, known := a.claims[c.ID]; !known {
		a.claims[c.ID] = queuedClaim{c.Name, time.Now()}
	}
	a.mu.Unlock()
	return a.fullSession.Acquire(ctx, c, queue)
}

func (a *announcer) Check(id string) {
	a.mu.Lock()
	c, known := a.claims[id]
	a.mu.Unlock()
	if known {
		q, _ := a.Inspect(context.Background(), c.name)
		for _, e := range q.Holders {
			if e.ID == id && !e.Revoked && e.Left > 0 {
				a.Granted(id, e.Fence, time.Since(c.since)+e.Left)
			}
		}
	}
	a.Listener.Check(id)
}
