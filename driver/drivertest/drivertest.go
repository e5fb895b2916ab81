// Package drivertest is the conformance suite that every store passes. It works
// through package baton, and through driver.Session where the client would hide
// a fault. It also compares the store with package queue on random operations.
// It is meant for a store on the same machine or network, some tens of milliseconds
// away at most.
//
//	func TestConformance(t *testing.T) {
//		drivertest.Run(t, drivertest.Harness{
//			NewStore: func(t *testing.T) driver.Store { return mystore.New(t.TempDir()) },
//		})
//	}
package drivertest

import (
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/batonlock/baton/driver"
)

// A Harness describes a store to [Run]. Only NewStore is required. Its functions
// are called from several tests at once.
type Harness struct {
	// NewStore returns an empty store that shares nothing with any other, and
	// that lasts until t ends.
	NewStore func(t *testing.T) driver.Store
	// Litter counts what s keeps for its names, such as keys or files, without
	// tidying up. It leaves out what a store keeps once, such as a fence counter.
	// The count must reach zero within a default lease of the last claim's end.
	Litter func(t *testing.T, s driver.Store) int
	// Delete removes a held lock from s, as an operator might by hand.
	Delete func(t *testing.T, s driver.Store, name string)
	// Wrap runs each test. It can be synctest.Test.
	Wrap func(t *testing.T, test func(*testing.T))

	// MinLease is the store's shortest usable lease. The suite uses none below
	// four seconds in any case, which rides out a machine that stalls for one.
	MinLease time.Duration
	// Remote says that a request can reach the store after its call has returned,
	// so that the store must heed driver.Leave.Unsure.
	Remote bool
	// Strict adds three rules that the first version of package driver did not have,
	// and that every new store should keep: a repeated Acquire does not restart a
	// minimum hold, the first waiter is told when a holder's end comes closer, and where a
	// semaphore's limits differ the smallest applies.
	Strict bool

	// NoShared and NoPermits say that the mode gives ErrUnsupported.
	NoShared, NoPermits bool
	// NoOrder says that the store keeps no queue of waiters. A repeated Acquire may then
	// raise a fence, as in a quorum. The client repeats only one whose grant it never saw.
	NoOrder bool
	// NoDetails says that the store cannot tell a holder's host, pid, label or age.
	NoDetails bool
}

// atOnce is how many tests run together. They mostly sleep, so t.Parallel, with
// its one test per CPU, would be too slow.
const atOnce = 16

// Run checks the store against the driver contract and baton's promises.
func Run(t *testing.T, h Harness) {
	if h.Wrap == nil {
		h.Wrap = func(t *testing.T, test func(*testing.T)) { test(t) }
	}
	tests := slices.Concat(litterTests, lossTests, orderTests, timeTests, forceTests,
		leadTests, reentryTests, groupTests, sharingTests, releaseTests, exclusionTests, inspectTests, sessionTests, turnTests, valueTests, comparisonTests)
	if h.Strict {
		tests = slices.Concat(strictTests, tests)
	}
	var running sync.WaitGroup
	slots := make(chan struct{}, atOnce)
	for _, test := range tests {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(nameOf(test), func(t *testing.T) {
				h.Wrap(t, func(t *testing.T) {
					test(&env{T: t, Harness: h, store: h.NewStore(t), lease: max(h.MinLease, 4*time.Second)})
				})
			})
		})
	}
	running.Wait()
}

func nameOf(test func(*env)) string {
	name := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
	name = name[strings.LastIndexByte(name, '.')+1:]
	return strings.ToUpper(name[:1]) + name[1:]
}
