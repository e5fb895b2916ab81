package drivertest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/queue"
)

var comparisonTests = []func(*env){agreesWithTheQueueRule}

const (
	comparedSeeds = 16
	comparedSteps = 40
	comparedLimit = 3
	// The model's clock stands still, so it speaks for the store only until a
	// waiter could have lapsed there.
	comparableFor = driver.WaiterLife - moment
)

func agreesWithTheQueueRule(e *env) {
	if err := compare(e.Context(), e.Harness, []driver.Session{e.session(), e.session(), e.session()}); err != nil {
		e.Fatal(err)
	}
}

// compare plays seeded random operations on a store and on package queue, and
// returns the first difference.
func compare(ctx context.Context, h Harness, sessions []driver.Session) error {
	for seed := range uint64(comparedSeeds) {
		// A difference that a stalled machine can explain proves nothing, unless the
		// same seed keeps ending in one.
		for attempt := 1; ; attempt++ {
			c := comparison{
				Harness: h, ctx: ctx, sessions: sessions, random: mathrand.New(mathrand.NewPCG(seed, 0)),
				name: fmt.Sprintf("%s:%d:%d", name, seed, attempt), start: time.Now(),
			}
			err := c.play()
			if err == nil {
				break
			}
			if stalled := c.overdue() || errors.Is(err, driver.ErrUnavailable); !stalled || attempt == 3 {
				return fmt.Errorf("seed %d: %w\nafter:\n%s", seed, err, strings.Join(c.history, "\n"))
			}
		}
	}
	return nil
}

// A comparison is one random history on one name. It keeps to what the contract
// defines: it asks only what a client would, and confirms each grant at once.
type comparison struct {
	Harness
	ctx      context.Context
	sessions []driver.Session
	random   *mathrand.Rand
	name     string
	start    time.Time

	model   queue.Queue
	counter int64
	claims  []*tracked
	history []string
}

// A tracked claim has the fence and the ticket that the store gave it.
type tracked struct {
	driver.Claim
	session  int
	ticket   int64
	released bool
}

func (k *tracked) String() string { return k.Owner.Label }

func (c *comparison) overdue() bool { return time.Since(c.start) > comparableFor }

func (c *comparison) oneIn(n int) bool { return c.random.IntN(n) == 0 }

func (c *comparison) logf(format string, args ...any) {
	c.history = append(c.history, fmt.Sprintf(format, args...))
}

// tx returns a step on the model. Its notices are not compared, so the model need
// not tell sessions apart.
func (c *comparison) tx() *queue.Tx {
	return &queue.Tx{Queue: &c.model, Now: c.start, Next: func() int64 {
		c.counter++
		return c.counter
	}}
}

func (c *comparison) play() error {
	for range comparedSteps {
		if err := c.step(); err != nil {
			return err
		}
		if err := c.confirmGrants(); err != nil {
			return err
		}
		if err := c.settled(c.inspect); err != nil || c.overdue() {
			return err
		}
	}
	return nil
}

func (c *comparison) step() error {
	holders, waiters := c.tx().Inspect()
	present := slices.Concat(holders, waiters)
	if len(present) == 0 || c.random.IntN(12) > len(present)+5 { // the shorter the queue, the likelier
		return c.acquire(c.newClaim(), !c.NoOrder && !c.oneIn(4))
	}
	k := c.find(present[c.random.IntN(len(present))].ID)
	switch c.random.IntN(6) {
	case 0:
		k = c.claims[c.random.IntN(len(c.claims))] // it may be long gone
	case 1, 2:
		k = c.find(holders[0].ID)
	}
	is := func(e driver.Entry) bool { return e.ID == k.ID }
	holds, waits := slices.ContainsFunc(holders, is), slices.ContainsFunc(waiters, is)

	switch action := c.random.IntN(10); {
	case action < 2 && (waits || holds && !k.released):
		return c.acquire(k, waits)
	case k.Fence == 0 || action < 5:
		return c.release(k)
	case action < 7:
		return c.renew(k)
	case action == 7 && k.Mode == driver.Exclusive && !c.NoShared:
		return c.downgrade(k)
	}
	return c.revoke(k, c.oneIn(2))
}

func (c *comparison) find(id string) *tracked {
	if i := slices.IndexFunc(c.claims, func(k *tracked) bool { return k.ID == id }); i >= 0 {
		return c.claims[i]
	}
	return &tracked{Claim: driver.Claim{Owner: driver.Owner{Label: "unknown " + id}}}
}

func (c *comparison) newClaim() *tracked {
	k := &tracked{session: c.random.IntN(len(c.sessions)), Claim: driver.Claim{
		Name: c.name, ID: rand.Text()[:26], Life: max(driver.DefaultLease, c.MinLease),
		Owner: driver.Owner{Host: "host", PID: 1, Label: fmt.Sprint("claim", len(c.claims))},
	}}
	mode := driver.Mode(c.random.IntN(3))
	if len(c.claims) > 0 && c.oneIn(2) {
		mode = c.claims[len(c.claims)-1].Mode // so that claims often hold together
	}
	switch {
	case mode == driver.Shared && !c.NoShared:
		k.Mode = mode
	case mode == driver.Permit && !c.NoPermits:
		k.Mode, k.Permits, k.Limit = mode, 1+c.random.IntN(2), comparedLimit
		if c.Strict && c.oneIn(3) {
			k.Limit += 2
		}
	}
	if k.Fixed = c.oneIn(2); k.Fixed {
		k.Life = time.Hour
	}
	if c.oneIn(5) {
		k.MinHold = time.Hour
	}
	c.claims = append(c.claims, k)
	c.logf("%v is %v (%d permits), fixed %t, minimum hold %v, of session %d", k, k.Mode, k.Permits, k.Fixed, k.MinHold, k.session)
	return k
}

// errLagging marks a difference that a store may show for a moment, while news
// of a change is on its way.
var errLagging = errors.New("the store does not catch up")

func (c *comparison) settled(check func() error) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if err := check(); !errors.Is(err, errLagging) || c.overdue() {
			return err
		}
		time.Sleep(pause)
	}
}

// confirmGrants asks again for the waiters that the model has granted.
func (c *comparison) confirmGrants() error {
	for _, r := range slices.Clone(c.model.Holders) {
		if k := c.find(r.Claim.ID); k.Fence == 0 {
			if err := c.acquire(k, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// sameKind compares two errors by the first of kinds that each matches.
func sameKind(got, want error, kinds ...error) error {
	kind := func(err error) int {
		return slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
	}
	switch {
	case got == nil && want != nil:
		return fmt.Errorf("got no error, want %w", want)
	case got != nil && (want == nil || kind(got) != kind(want)):
		return fmt.Errorf("got error %w, want %s", got, fmt.Sprint(want))
	}
	return nil
}

func (c *comparison) acquire(k *tracked, wait bool) error {
	c.logf("acquire %v, queue %t", k, wait)
	want, wantErr := c.tx().Acquire("", k.Claim, wait)
	return c.settled(func() error {
		got, err := c.sessions[k.session].Acquire(c.ctx, k.Claim, wait)
		switch {
		case err != nil || wantErr != nil:
			return sameKind(err, wantErr, driver.ErrLost)
		case got.Fence == 0 && want.Fence != 0 && k.Fence == 0 && wait:
			return fmt.Errorf("%w: the waiter is not granted", errLagging)
		case (got.Fence == 0) != (want.Fence == 0):
			return fmt.Errorf("granted: %t, want %t", got.Fence != 0, want.Fence != 0)
		case got.Fence != 0:
			return c.checkFence(k, got.Fence)
		case wait:
			return c.checkTicket(k, got.Ticket)
		}
		return nil
	})
}

func (c *comparison) checkFence(k *tracked, fence int64) error {
	if k.Fence != 0 {
		if fence < k.Fence || fence > k.Fence && !c.NoOrder {
			return fmt.Errorf("the fence changed from %d to %d", k.Fence, fence)
		}
		k.Fence = fence
		return nil
	}
	for _, other := range c.claims {
		if conflicts := k.Mode == driver.Exclusive || k.Mode != other.Mode; conflicts && fence <= other.Fence {
			return fmt.Errorf("fence %d follows fence %d of %v", fence, other.Fence, other)
		}
	}
	k.Fence = fence
	return nil
}

func (c *comparison) checkTicket(k *tracked, ticket int64) error {
	if k.ticket != 0 && ticket != k.ticket {
		return fmt.Errorf("the ticket changed from %d to %d", k.ticket, ticket)
	}
	k.ticket = ticket
	_, waiters := c.tx().Inspect()
	for i := 1; i < len(waiters); i++ {
		if a, b := c.find(waiters[i-1].ID), c.find(waiters[i].ID); a.ticket >= b.ticket {
			return fmt.Errorf("%v has ticket %d, and %v behind it %d", a, a.ticket, b, b.ticket)
		}
	}
	return nil
}

func (c *comparison) release(k *tracked) error {
	claim, session := k.Claim, k.session
	how := driver.Leave{Unused: k.Fence == 0 || !k.released && c.oneIn(3), Unsure: c.Remote && c.oneIn(4)}
	if k.Fence != 0 && c.oneIn(4) { // by its token, from anywhere
		claim, session, how = driver.Claim{Name: k.Name, ID: k.ID}, c.random.IntN(len(c.sessions)), driver.Leave{}
	}
	c.logf("release %v, %+v, in session %d, by token %t", k, how, session, claim.Life == 0)
	k.released = true
	err := sameKind(c.sessions[session].Release(c.ctx, claim, how), c.tx().Release("", k.ID, how), driver.ErrRevoked, driver.ErrNotHeld)
	if err == nil && how.Unsure {
		return c.acquireLate(k)
	}
	return err
}

// acquireLate sends the request that an unsure release had to allow for. It may be
// refused as busy, so long as it leaves nothing for inspect to find.
func (c *comparison) acquireLate(k *tracked) error {
	c.logf("acquire %v, late", k)
	status, err := c.sessions[k.session].Acquire(c.ctx, k.Claim, !c.NoOrder)
	if err == nil && status.Fence == 0 {
		return nil
	}
	return sameKind(err, driver.ErrLost, driver.ErrLost)
}

func (c *comparison) renew(k *tracked) error {
	d := k.Life
	if k.Fixed {
		d = time.Duration(c.random.IntN(6)) * time.Hour
	}
	c.logf("renew %v for %v", k, d)
	batch := []driver.Renewal{{Claim: k.Claim, For: d, Left: time.Second}}
	c.sessions[k.session].Renew(c.ctx, batch)
	left, want := c.tx().Renew("", k.ID, d)
	if got := time.Until(batch[0].Until); batch[0].Err == nil && want == nil && got > left+rounding {
		return fmt.Errorf("renewed for %v, want %v at most", got, left)
	}
	return sameKind(batch[0].Err, want, driver.ErrRevoked, driver.ErrLost)
}

func (c *comparison) downgrade(k *tracked) error {
	c.logf("downgrade %v", k)
	got, want := c.sessions[k.session].Downgrade(c.ctx, k.Claim), c.tx().Downgrade(k.ID)
	if want == nil {
		k.Mode = driver.Shared
	}
	return sameKind(got, want, driver.ErrLost)
}

func (c *comparison) revoke(k *tracked, now bool) error {
	session := c.random.IntN(len(c.sessions))
	c.logf("revoke %v, now %t, in session %d", k, now, session)
	c.tx().Revoke(k.ID, now)
	return sameKind(c.sessions[session].Revoke(c.ctx, k.Claim, now), nil)
}

func (c *comparison) inspect() error {
	q, err := c.sessions[len(c.history)%len(c.sessions)].Inspect(c.ctx, c.name)
	if err != nil {
		return err
	}
	holders, waiters := c.tx().Inspect()
	for i := range holders {
		holders[i].Fence = c.find(holders[i].ID).Fence
	}
	if got, want := c.describe(q.Holders, q.Waiters), c.describe(holders, waiters); got != want {
		return fmt.Errorf("%w: it has\n%s\nwant\n%s", errLagging, got, want)
	}
	return nil
}

// describe leaves out the order of the holders, and rounds times to hours.
func (c *comparison) describe(holders, waiters []driver.Entry) string {
	var lines []string
	for _, e := range holders {
		k := c.find(e.ID)
		line := fmt.Sprintf("%v holds, %v (%d permits), fence %d, revoked %t, let go %t, minimum hold %v",
			k, e.Mode, e.Permits, e.Fence, e.Revoked, e.Left == 0, e.MinHold.Round(time.Hour))
		if k.Fixed {
			line += fmt.Sprint(", left ", e.Left.Round(time.Hour))
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	for _, e := range waiters {
		lines = append(lines, fmt.Sprintf("%v waits, %v (%d permits)", c.find(e.ID), e.Mode, e.Permits))
	}
	return strings.Join(lines, "\n")
}
