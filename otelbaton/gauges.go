package otelbaton

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/batonlock/baton/driver"
)

// An activeSet knows the waits, or the holds, that are going on. The histograms show those only
// once they are over.
type activeSet struct {
	mu     sync.Mutex
	groups map[attribute.Distinct]*group
}

// A group has the start times for one set of attributes, oldest first.
type group struct {
	attrs  attribute.Set
	starts list.List
}

// activeSets has those of each meter. A gauge keeps only the last value that it is given, so
// observers that share a meter must share their sets, or one would hide another's oldest.
var activeSets sync.Map // of *activeSet, by activeSetKey

type activeSetKey struct {
	meter metric.Meter
	name  string
}

func activeSetOf(meter metric.Meter, name, unit, what string) (*activeSet, error) {
	c := &activeSet{groups: map[attribute.Distinct]*group{}}
	if existing, found := activeSets.LoadOrStore(activeSetKey{meter, name}, c); found {
		return existing.(*activeSet), nil
	}
	active, err := meter.Int64ObservableUpDownCounter(name+".active", metric.WithUnit(unit), metric.WithDescription(what+" that are going on."))
	age, ageErr := meter.Float64ObservableGauge(name+".oldest_age", metric.WithUnit("s"), metric.WithDescription(what+" that are going on: the age of the oldest."))
	if err = errors.Join(err, ageErr); err != nil {
		return c, err
	}
	_, err = meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, g := range c.groups {
			var oldest time.Duration
			if first := g.starts.Front(); first != nil {
				oldest = time.Since(first.Value.(time.Time))
			}
			o.ObserveInt64(active, int64(g.starts.Len()), metric.WithAttributeSet(g.attrs))
			o.ObserveFloat64(age, oldest.Seconds(), metric.WithAttributeSet(g.attrs))
		}
		return nil
	}, active, age)
	return c, err
}

// keptGroups is how many groups go on reporting zero while they are empty.
const keptGroups = 1000

// enter counts one more, until leave is called.
func (c *activeSet) enter(attrs attribute.Set) (leave func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groups[attrs.Equivalent()]
	if g == nil {
		g = &group{attrs: attrs}
		c.groups[attrs.Equivalent()] = g
	}
	start := g.starts.PushBack(time.Now())
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if g.starts.Remove(start); g.starts.Len() == 0 && len(c.groups) > keptGroups {
			delete(c.groups, attrs.Equivalent())
		}
	}
}

// pauseClock counts the time in which the store granted nothing, once however many callers wait.
type pauseClock struct {
	counter metric.Float64Counter

	mu      sync.Mutex
	counted time.Time // up to here
}

// Paused implements baton.PauseObserver. A caller asks again after each heartbeat, so a pause
// that ends early is counted for no more than that beyond its end.
func (p *pauseClock) Paused(left time.Duration) {
	p.mu.Lock()
	now := time.Now()
	until := now.Add(min(left, driver.Heartbeat))
	more := min(until.Sub(now), until.Sub(p.counted))
	if more > 0 {
		p.counted = until
	}
	p.mu.Unlock()
	p.counter.Add(context.Background(), max(more, 0).Seconds())
}
