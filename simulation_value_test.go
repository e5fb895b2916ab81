package baton

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
)

// A ledger knows what the holders have done to the values. Each name's is a counter.
type ledger struct {
	mu      sync.Mutex
	written map[string]int // the highest count that SetValue has reported
	onces   map[string]int
}

// increment must never read less than was written, or an update was lost to a stale writer.
func (c *caller) increment(ctx context.Context, h *witnessed) {
	l := &c.world.ledger
	l.mu.Lock()
	least := l.written[h.name]
	l.mu.Unlock()
	data, err := c.Value(ctx, h.name)
	if c.checkKnown(err); err != nil || driver.Mode(h.mode.Load()) != driver.Exclusive {
		return
	}
	count, _ := strconv.Atoi(string(data))
	if count < least {
		c.world.errorf("the value of %q went back from %d to %d", h.name, least, count)
	}
	time.Sleep(upTo(c.random, 200*ms)) // in which the hold may be lost
	err = h.SetValue(ctx, []byte(strconv.Itoa(count+1)), time.Hour)
	if c.checkKnown(err); err != nil {
		return
	}
	c.world.values.Add(1)
	l.mu.Lock()
	if l.written == nil {
		l.written = map[string]int{}
	}
	if count < l.written[h.name] {
		c.world.errorf("fence %d of %q wrote %d over %d", h.Fence(), h.name, count+1, l.written[h.name])
	}
	l.written[h.name] = count + 1
	l.mu.Unlock()
	c.checkKnown(h.Broadcast(ctx))
}

// condition is true once the counter has moved, or at its third test.
func (c *caller) condition(name string) func(context.Context, *Hold) (bool, error) {
	var first string
	tests := 0
	return func(ctx context.Context, h *Hold) (bool, error) {
		data, err := c.Value(ctx, name)
		if tests++; tests == 1 {
			first = string(data)
		}
		ready := err == nil && (string(data) != first || tests >= 3)
		if ready {
			c.world.conditions.Add(1)
		}
		return ready, nil
	}
}

func (c *caller) once(ctx context.Context, name string) {
	name += ":once"
	_, err := c.Once(ctx, name, func(context.Context, *Hold) error {
		l := &c.world.ledger
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.onces == nil {
			l.onces = map[string]int{}
		}
		if l.onces[name]++; l.onces[name] > 1 {
			c.world.errorf("%q ran twice", name)
		}
		return nil
	})
	if _, made := errors.AsType[*RunError](err); !made {
		c.checkKnown(err)
	}
}
