package main

import (
	"math/rand/v2"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
)

// The workers after the first few are for hotName.
const mixedWorkers, workerCount = 6, 12

// A workload says what the workers of each client do.
type workload string

const (
	// mixed uses every mode and every way to take a lock.
	mixed workload = "mixed"
	// hogging keeps longName until it is lost, so that a fault always meets a holder.
	hogging workload = "hogging"
)

const (
	// longName has the long holds, and each client's first worker to itself.
	longName = "torture:long"
	// forcedName is the one that is revoked. It has no TTL holds, since a forced
	// release ends those at once.
	forcedName = "torture:forced"
	mixedName  = "torture:mixed"
	// poolName is mostly a semaphore, so that its limit is reached.
	poolName = "torture:pool"
	// extendedName has each client's second worker to itself. Its TTL holds are extended
	// once, so that no later request mends an extension or a release that the store drops.
	extendedName = "torture:extended"
	// countedName has each client's sixth worker, which raises a counter in its value.
	countedName = "torture:counted"
	// hotName has bursts of brief exclusive holds, which each client takes in turns.
	hotName = "torture:hot"

	shortLease = 3 * time.Second
)

var names = []string{longName, forcedName, mixedName, poolName, extendedName, hotName, countedName}

// An attempt is one call for a lock, and what is done with it.
type attempt struct {
	class
	name                string
	pause               time.Duration // before the attempt
	force               bool          // revoke the holders first
	try                 bool
	counts, conditional bool // see count and isEven
	options             []baton.Option
	patience            time.Duration // until the wait is cancelled
	work                time.Duration // how long to hold
	fixed               bool          // it is a TTL hold
	// extension, if set, is asked for once the hold is extendAfter old.
	extension, extendAfter time.Duration
}

func (w workload) workers() int {
	if w == hogging {
		return 1
	}
	return workerCount
}

func (w workload) next(rng dice, worker int, modes []driver.Mode) attempt {
	t := attempt{name: longName, pause: rng.between(5*time.Millisecond, 100*time.Millisecond), patience: 20 * time.Second}
	if w == hogging {
		t.work = time.Hour
		return t
	}
	if worker >= mixedWorkers {
		return hot(rng)
	}
	if worker == mixedWorkers-1 {
		t.name, t.counts, t.patience, t.options = countedName, true, 2*time.Second, []baton.Option{baton.Lease(shortLease)}
		t.conditional = rng.oneIn(2)
		return t
	}
	if worker == 1 {
		return t.extended(rng)
	}
	t.work = rng.between(0, 10*time.Millisecond)
	switch {
	case worker == 0:
		t.work = rng.between(time.Second, time.Duration(pick(rng, []int{3, 3, 8, 20}))*time.Second)
	case rng.oneIn(300):
		t.work = rng.between(0, 4*time.Second)
		fallthrough
	default:
		t.name = pick(rng, []string{forcedName, mixedName, poolName})
	}
	t.force = t.name == forcedName && rng.oneIn(10)

	t.mode = pick(rng, modes)
	if t.name == poolName && !rng.oneIn(5) {
		t.mode = modes[len(modes)-1]
	}
	switch t.mode {
	case driver.Shared:
		t.options = append(t.options, baton.Shared())
	case driver.Permit:
		t.permits = pick(rng, []int{1, 1, 1, 2, permitLimit})
		t.options = append(t.options, baton.Permits(t.permits, permitLimit))
	}

	switch {
	case t.name != forcedName && rng.oneIn(5):
		t.fixed = true
		t.options = append(t.options, baton.TTL(rng.between(200*time.Millisecond, shortLease)))
	case !rng.oneIn(4):
		t.options = append(t.options, baton.Lease(rng.between(time.Second, shortLease)))
	}

	if rng.oneIn(5) {
		t.extension, t.extendAfter = rng.between(time.Second, 2*shortLease), rng.between(0, t.work)
	}

	switch rng.IntN(6) {
	case 0:
		t.try = true
	case 1, 2:
		t.options = append(t.options, baton.Wait(rng.between(time.Millisecond, time.Second)))
	case 3:
		t.patience = rng.between(0, pick(rng, []time.Duration{time.Millisecond, 30 * time.Millisecond}))
	case 4:
		t.patience = rng.between(0, 2*time.Second)
	}
	return t
}

func hot(rng dice) attempt {
	const period, burst = 2 * time.Second, 700 * time.Millisecond
	t := attempt{name: hotName, pause: rng.between(0, 2*time.Millisecond), patience: 20 * time.Second, force: rng.oneIn(200)}
	if phase := now() % period; phase > burst {
		t.pause += period - phase
	}
	if t.work = rng.between(0, 10*time.Millisecond); rng.oneIn(10) {
		t.patience = rng.between(0, 100*time.Millisecond)
	}
	if rng.oneIn(10) {
		t.options = append(t.options, baton.Lease(rng.between(time.Second, shortLease)))
	}
	return t
}

// extended makes t an attempt on extendedName. Its extension ends within the pause that follows
// a loss of data, so it is promised even to a client that has died.
func (t attempt) extended(rng dice) attempt {
	const ttl = time.Second
	t.name, t.fixed, t.options = extendedName, true, []baton.Option{baton.TTL(ttl)}
	t.extension, t.extendAfter = rng.between(6*time.Second, 9*time.Second), rng.between(0, ttl/2)
	if t.work = t.extendAfter + rng.between(0, ttl/4); rng.oneIn(4) {
		t.work = rng.between(2*ttl, 4*ttl)
	}
	return t
}

// dice is one goroutine's stream of seeded choices.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) between(low, high time.Duration) time.Duration {
	return low + time.Duration(d.Int64N(int64(high-low)+1))
}

func (d dice) sleep(low, high time.Duration) { time.Sleep(d.between(low, high)) }

func pick[T any](d dice, from []T) T { return from[d.IntN(len(from))] }
