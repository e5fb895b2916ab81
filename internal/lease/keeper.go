package lease

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
)

const (
	// MaxBatch is the most renewals in one request.
	MaxBatch = 256
	// RaiseAfter is how long a hold that was handed over runs on its waiter's deadline.
	// Most are unlocked by then, and never cost a renewal.
	RaiseAfter    = 25 * time.Millisecond
	probeInterval = 500 * time.Millisecond
)

// Why Start refuses a grant.
var (
	ErrLate      = fmt.Errorf("%w: the lease was over before the answer came", driver.ErrUnavailable)
	ErrDuplicate = errors.New("the claim has a lease already")
)

// A Config connects a Keeper to its client. No lock is held during any of the calls.
type Config struct {
	// Renew and Probe are those of driver.Session.
	Renew func(context.Context, []driver.Renewal)
	Probe func(context.Context)
	// Ended follows Holder.Ended, and must not block.
	Ended func(l *Lease, cause error)
	// RenewalFailed gets the error of a background renewal.
	RenewalFailed func(error)
}

// A Keeper renews leases, with one timer and no lasting goroutine for them all. It is
// safe for concurrent use.
type Keeper struct {
	config Config
	epoch  time.Time       // the zero of every instant
	open   context.Context // of its requests

	mu       sync.Mutex
	leases   map[string]*Lease // by id; one that has ended stays until it is next due
	schedule schedule
	timer    *time.Timer
	firesAt  instant // zero if the timer is not set
	probeAt  instant // zero if nothing was held at the last tick
	closed   bool
}

// NewKeeper returns a Keeper whose background requests end with open.
func NewKeeper(open context.Context, config Config) *Keeper {
	return &Keeper{config: config, epoch: time.Now(), open: open, leases: map[string]*Lease{}}
}

func (k *Keeper) now() instant { return time.Since(k.epoch) }

// A Grant is what a lease starts from.
type Grant struct {
	Claim driver.Claim // with its fence
	Terms Terms
	// Sent is when the request was sent, and Until is as in driver.Grant.
	Sent, Until time.Time
	// Unsure says that an earlier request for the claim may still be on its way.
	Unsure bool
	// HandedOver says that Until is only the deadline that the claim had as a waiter.
	HandedOver bool
}

// Start makes l, which must be new, the lease of a grant. holder may be nil.
func (k *Keeper) Start(l *Lease, g *Grant, holder Holder) error {
	sent, until, now := g.Sent.Sub(k.epoch), g.Until.Sub(k.epoch), k.now()
	l.keeper, l.terms, l.granted, l.claim, l.unsure, l.holder = k, g.Terms, sent, g.Claim, g.Unsure, holder
	l.renewAt = l.advance(sent, until, now)
	if now >= instant(l.ends.Load()) {
		if lease, grace := until-sent, g.Terms.Grace; grace > 0 && lease < g.Claim.Life && lease-Margin(lease) <= grace {
			return fmt.Errorf("%w: it grants a lease of only %v, and a grace of %v leaves nothing of that", driver.ErrUnsupported, lease.Round(time.Millisecond), grace)
		}
		return ErrLate
	}
	if g.HandedOver {
		l.renewAt = min(l.renewAt, now+RaiseAfter)
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		return ErrClosed
	}
	if other := k.leases[l.ID()]; other != nil && other.Left() > 0 {
		return ErrDuplicate
	}
	k.leases[l.ID()] = l
	k.schedule.add(l)
	if k.probeAt == 0 {
		k.probeAt = now + probeInterval
	}
	k.arm(now)
	return nil
}

// Find returns the live lease of a claim, or nil.
func (k *Keeper) Find(name, id string) *Lease {
	k.mu.Lock()
	defer k.mu.Unlock()
	if l := k.leases[id]; l != nil && l.Name() == name && l.Left() > 0 {
		return l
	}
	return nil
}

// Len returns how many leases the Keeper has.
func (k *Keeper) Len() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return max(len(k.leases), len(k.schedule))
}

// remove leaves the timer set. An idle tick is cheaper than a reset for each hold.
func (k *Keeper) remove(l *Lease) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.drop(l)
}

// drop needs k.mu.
func (k *Keeper) drop(l *Lease) {
	k.schedule.remove(l)
	if k.leases[l.ID()] == l {
		delete(k.leases, l.ID())
	}
}

// Check renews the lease with that id at once, if there is one.
func (k *Keeper) Check(id string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if l := k.leases[id]; l != nil {
		k.renewNow(l, k.now())
	}
}

// CheckAll renews every lease at once.
func (k *Keeper) CheckAll() {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := k.now()
	for _, l := range k.leases {
		k.renewNow(l, now)
	}
}

// renewNow needs k.mu.
func (k *Keeper) renewNow(l *Lease, now instant) {
	l.checkAskedAt = now
	k.schedule.move(l, min(l.renewAt, now))
	k.arm(now)
}

// arm makes the timer fire no later than the next thing is due. It needs k.mu.
func (k *Keeper) arm(now instant) {
	if len(k.schedule) == 0 {
		return
	}
	at := max(min(k.schedule[0].due, k.probeAt), 1)
	if k.firesAt != 0 && k.firesAt <= at {
		return
	}
	if k.firesAt = at; k.timer == nil {
		k.timer = time.AfterFunc(at-now, k.tick)
	} else {
		k.timer.Reset(at - now)
	}
}

// tick starts the renewals that are due, and ends the leases whose time is up.
func (k *Keeper) tick() {
	due, over, probe := k.takeDue()
	for batch := range slices.Chunk(due, MaxBatch) {
		go func() {
			if err := k.renew(k.open, batch, 0); err != nil && k.open.Err() == nil {
				k.config.RenewalFailed(err)
			}
		}()
	}
	for _, l := range over {
		_ = l.Err() // which tells its holder
	}
	if probe {
		k.config.Probe(k.open)
	}
}

func (k *Keeper) takeDue() (due, over []*Lease, probe bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := k.now()
	for len(k.schedule) > 0 {
		l := k.schedule[0]
		retry := RetryInterval(l.terms.Life)
		if l.over(now) {
			k.drop(l)
			over = append(over, l)
		} else if l.renewAt <= now+min(retry/2, RaiseAfter/5) { // a little early makes larger batches
			k.schedule.move(l, now+retry)
			due = append(due, l)
		} else if l.due <= now {
			k.schedule.move(l, l.renewAt) // it was due to end, and has just been renewed
		} else {
			break
		}
	}
	if probe = len(k.schedule) > 0 && now >= k.probeAt; probe {
		k.probeAt = now + probeInterval
	} else if len(k.schedule) == 0 {
		k.probeAt = 0
	}
	k.firesAt = 0
	k.arm(now)
	return due, over, probe
}

// Extend renews the lease now, for d if that is longer than usual. It returns nil for
// a lease that turns out to be over: see Err.
func (l *Lease) Extend(ctx context.Context, d time.Duration) error {
	return l.keeper.renew(ctx, []*Lease{l}, d)
}

// renew makes one request, and overwrites leases. It returns one of the errors that
// were no loss, if there are any.
func (k *Keeper) renew(ctx context.Context, leases []*Lease, extra time.Duration) (err error) {
	sent, batch, asked := k.now(), make([]driver.Renewal, 0, len(leases)), leases[:0]
	for _, l := range leases {
		if r, ok := l.beginRenewal(extra, sent); ok {
			batch, asked = append(batch, r), append(asked, l)
		}
	}
	if len(batch) == 0 {
		return nil
	}
	k.config.Renew(ctx, batch)
	for i, l := range asked {
		r := &batch[i]
		if renewAt, ok := l.endRenewal(r, sent); ok {
			k.renewed(l, sent, renewAt)
		} else if errors.Is(r.Err, driver.ErrLost) {
			defer l.Lose(r.Err) // last, so that no holder's reaction delays another's renewal
		} else if r.Err != nil {
			err = r.Err
		}
	}
	return err
}

func (k *Keeper) renewed(l *Lease, sent, renewAt instant) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if sent < l.checkAskedAt {
		renewAt = l.renewAt // it was sent too early to answer the store's Check
	}
	k.schedule.move(l, renewAt)
	k.arm(k.now())
}

// Close ends every lease with ErrClosed, and refuses new ones.
func (k *Keeper) Close() {
	k.mu.Lock()
	leases := slices.Collect(maps.Values(k.leases))
	for _, l := range leases {
		k.drop(l)
	}
	if k.closed = true; k.timer != nil {
		k.timer.Stop()
	}
	k.mu.Unlock()
	for _, l := range leases {
		_ = l.end(ErrClosed)
	}
}
