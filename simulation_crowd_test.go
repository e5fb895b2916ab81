package baton

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/faulty"
)

// orderTolerance is by how much later a caller of another client may have come, and still go first.
const orderTolerance = 50 * ms

// A crowd is many callers that want one name for brief holds, so that turns form.
type crowd struct {
	faultless bool // no link fails, so the order must be kept

	mu     sync.Mutex
	latest map[*member]time.Time // when the last of each client's callers to be served had asked
}

// startCrowd has the crowd come just before an outage, if there is one.
func (w *world) startCrowd(random *rand.Rand, running *sync.WaitGroup, faultless bool) {
	at, work := upTo(random, worldLife), pick(random, ms, 5*ms, 30*ms)
	if outages := pick(random, w.members...).link.outages; len(outages) > 0 {
		at = max(pick(random, outages...).from-upTo(random, 40*work), 0)
	}
	all := &crowd{faultless: faultless, latest: map[*member]time.Time{}}
	for _, m := range w.members {
		m.link.latency = pick(random, 0, ms/10, ms)
		for range 2 + random.IntN(4) {
			c := &caller{member: m, random: rand.New(rand.NewPCG(w.seed, random.Uint64()))}
			running.Go(func() {
				time.Sleep(at)
				for range 6 {
					time.Sleep(upTo(c.random, 2*ms))
					c.lockBriefly(all, work)
				}
				w.passes.Add(int64(min(m.link.Calls(faulty.Pass), 1)))
			})
		}
	}
}

func (c *caller) lockBriefly(all *crowd, work time.Duration) {
	const name = "a"
	r := &request{opts: []Option{Label(c.label)}}
	switch c.random.IntN(16) {
	case 0:
		r.mode, r.opts = driver.Shared, append(r.opts, Shared())
	case 1:
		r.opts = append(r.opts, Lease(time.Second), pick(c.random, nil, Grace(100*ms), HoldAtMost(time.Second)))
	}
	ctx, cancel := context.WithTimeout(context.Background(), pick(c.random, upTo(c.random, 10*work), 20*time.Second, 20*time.Second, 20*time.Second, 20*time.Second))
	defer cancel()
	asked := time.Now()
	hold, err := c.Lock(lockingContext{ctx, c.member}, name, r.opts...)
	if !c.checkAcquire(ctx, err) {
		return
	}
	h := c.admit(hold, name, r)
	if all.faultless && r.mode == driver.Exclusive {
		all.checkOrder(c, asked)
	}
	time.Sleep(upTo(c.random, work))
	other := pick(c.random, c.world.members...)
	switch c.random.IntN(24) {
	case 0:
		c.checkToken(all, other, h)
	case 1:
		if !all.faultless {
			c.work(h.Context(), h, 2)
		}
	case 2:
		if !all.faultless {
			time.Sleep(upTo(c.random, 4*time.Second)) // beyond its reservation
		}
	}
	err = h.Unlock(ctx)
	if c.checkUnlock(err); all.faultless && err != nil {
		c.world.errorf("with no fault, Unlock gave %v", err)
	}
	if err == nil && c.random.IntN(12) == 0 {
		if _, err := other.Resume(ctx, name, h.Token()); err == nil {
			c.world.errorf("fence %d was resumed after its Unlock", h.Fence())
		}
	}
}

// checkToken has another client find a hold in the store, once its token has been shown.
func (c *caller) checkToken(all *crowd, other *member, h *witnessed) {
	h.Token()
	info, err := other.Inspect(context.Background(), h.name)
	found := false
	for _, holder := range info.Holders {
		found = found || holder.Fence == h.Fence()
	}
	if c.checkKnown(err); all.faultless && !found {
		c.world.errorf("fence %d holds, but the store has %+v", h.Fence(), info.Holders)
	}
}

func (all *crowd) checkOrder(c *caller, asked time.Time) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for m, latest := range all.latest {
		if by := latest.Sub(asked); by > orderTolerance || m == c.member && by > 0 {
			c.world.errorf("a caller of client %s was overtaken by one of client %s that came %v later", c.label, m.label, by)
		}
	}
	if asked.After(all.latest[c.member]) {
		all.latest[c.member] = asked
	}
}
