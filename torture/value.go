package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/batonlock/baton"
)

var errCounter = errors.New("an update of a value was lost")

func (c *client) counter(ctx context.Context) (int64, error) {
	data, err := c.locks.Value(ctx, countedName)
	n, _ := strconv.ParseInt(string(data), 10, 64) // zero if there is none
	return n, err
}

func (c *client) isEven(ctx context.Context, _ *baton.Hold) (bool, error) {
	n, err := c.counter(ctx)
	return n%2 == 0, err
}

// count raises the counter, and tells those who wait for it to be even.
func (c *client) count(holding *baton.Hold, h hold, wantsEven bool) hold {
	ctx := holding.Context()
	n, err := c.counter(ctx)
	if must(err, outages...); err != nil || ctx.Err() != nil {
		return h
	}
	h.Counted, h.Read, h.Uneven = true, n, wantsEven && n%2 != 0
	err = holding.SetValue(context.Background(), strconv.AppendInt(nil, n+1, 10), time.Hour)
	if h.Wrote = err == nil; h.Wrote {
		err = holding.Broadcast(ctx)
	}
	must(err, append(outages, baton.ErrLost)...)
	return h
}

// forgets reports whether a fault may cost the store its values. Redis keeps them in memory.
func forgets(topology, fault string) bool {
	return fault == "failover-lagging" || topology != "postgres" && topology != "zookeeper" && slices.Contains([]string{
		"restart", "restart-stale", "restart-cut", "replace", "flush", "evict", "crash-lagging", "crash-unreplicated", "crash-stale",
	}, fault)
}

// checkCounter returns nil if no hold read less than one before it had written, or held under a
// condition that was false, but where the store may have forgotten.
func checkCounter(holds []hold, forgetful []span) error {
	holds = slices.DeleteFunc(slices.Clone(holds), func(h hold) bool { return !h.Counted })
	slices.SortFunc(holds, func(a, b hold) int { return cmp.Compare(a.Fence, b.Fence) })
	var writer hold
	for _, h := range holds {
		forgot := slices.ContainsFunc(forgetful, func(s span) bool { return s.from <= h.To && writer.From <= s.to })
		if !forgot && (h.Uneven || writer.Wrote && h.Read <= writer.Read) {
			return fmt.Errorf("%w: [%v] read %d, after [%v] wrote %d", errCounter, h, h.Read, writer, writer.Read+1)
		}
		if h.Wrote {
			writer = h
		}
	}
	return nil
}
