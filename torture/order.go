package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton"
)

// tolerance is how much later a caller may have come, and still be served first.
const tolerance = 50 * time.Millisecond

var errOvertaken = errors.New("a caller was overtaken")

// A lagMeter finds how long this machine can take to wake a goroutine and get its request
// answered. No promise of order covers that time.
type lagMeter struct{ most atomic.Int64 }

func (m *lagMeter) longest() time.Duration { return time.Duration(m.most.Load()) }

func (m *lagMeter) run(ctx context.Context, locks *baton.Client) {
	for from := now(); ctx.Err() == nil; from = now() {
		time.Sleep(time.Millisecond)
		_, err := locks.Inspect(ctx, "torture:idle")
		must(err, outages...)
		m.most.Store(int64(max(m.longest(), now()-from)))
	}
}

// checkOrder returns nil if hotName was granted in order, within the tolerance. A caller's way
// to the queue has up to four steps that can each lag: its call, its run's timer, the request of
// the run before, and its own.
func checkOrder(holds []hold) error {
	holds = slices.DeleteFunc(slices.Clone(holds), func(h hold) bool { return h.Name != hotName })
	slices.SortFunc(holds, func(a, b hold) int { return cmp.Compare(a.From, b.From) })
	var lag time.Duration
	for _, h := range holds {
		lag = max(lag, h.Lag)
	}
	var latest hold // to have asked, of those served so far
	for _, h := range holds {
		if by := latest.Asked - h.Asked; by > tolerance+4*lag {
			return fmt.Errorf("%w: [%v] by [%v], which came %v later, on a machine that lags by %v", errOvertaken, h, latest, by, lag)
		} else if by < 0 {
			latest = h
		}
	}
	return nil
}
