package drivertest

import (
	"context"
	"time"

	"github.com/batonlock/baton"
)

var leadTests = []func(*env){
	deposedLeaderStopsAndStandsAgain,
}

func deposedLeaderStopsAndStandsAgain(e *env) {
	ctx, cancel := context.WithCancel(e.Context())
	defer cancel()
	terms, results := make(chan *baton.Hold, 8), make(chan error, 1)
	stopped := make(chan struct{})
	leader, rival := e.client(), e.client()
	go func() {
		results <- leader.Lead(ctx, name, func(term context.Context, h *baton.Hold) error {
			terms <- h
			<-term.Done()
			select {
			case <-stopped:
			case <-ctx.Done():
			}
			return term.Err()
		}, baton.Lease(2*e.lease), baton.Label("leader"))
	}()
	nextTerm := func() *baton.Hold {
		e.Helper()
		e.eventually(patience, "a term to begin", func() bool { return len(terms) > 0 })
		return <-terms
	}

	first := nextTerm()
	if holders := e.inspect(rival).Holders; len(holders) != 1 || holders[0].Fence != first.Fence() || !e.NoDetails && holders[0].Label != "leader" {
		e.Fatalf("got holders %#v, want the leader of term %d", holders, first.Fence())
	}
	e.force(rival, first)
	e.awaitLoss(first, patience)
	time.Sleep(moment)
	if len(terms) > 0 {
		e.Fatal("a term began before the last one's function had returned")
	}
	close(stopped)

	e.fencedAfter(nextTerm(), first)
	cancel()
	e.is(<-results, context.Canceled)
	e.take(rival)
}
