package otelbaton_test

import (
	"context"
	"maps"
	"math"
	"testing"
	"testing/synctest"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/otelbaton"
	"github.com/batonlock/baton/store/memstore"
)

// metered returns a maker of clients that each have an observer on one provider, and a check of
// some of its sums and gauges.
func metered(t *testing.T, store driver.Store) (client func() *baton.Client, check func(want map[string]float64)) {
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	client = func() *baton.Client {
		observer, err := otelbaton.New(otelbaton.WithMeterProvider(provider))
		if err != nil {
			t.Fatal(err)
		}
		locks := baton.New(store, baton.WithObserver(observer))
		t.Cleanup(func() { _ = locks.Close() })
		return locks
	}
	return client, func(want map[string]float64) {
		t.Helper()
		synctest.Wait()
		var collected metricdata.ResourceMetrics
		if err := reader.Collect(t.Context(), &collected); err != nil {
			t.Fatal(err)
		}
		got := map[string]float64{}
		for _, m := range collected.ScopeMetrics[0].Metrics {
			if _, wanted := want[m.Name]; !wanted {
				continue
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				got[m.Name] = float64(data.DataPoints[0].Value)
			case metricdata.Sum[float64]:
				got[m.Name] = math.Round(data.DataPoints[0].Value*1000) / 1000
			case metricdata.Gauge[float64]:
				got[m.Name] = data.DataPoints[0].Value
			}
		}
		if !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestStuckHolderAndItsWaitersShowAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, check := metered(t, memstore.New())
		locks := client()
		stuck, err := locks.Lock(t.Context(), "x")
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		for range 50 {
			go func() { _ = locks.Do(t.Context(), "x", func(context.Context, *baton.Hold) error { return nil }) }()
			time.Sleep(time.Second)
		}
		check(map[string]float64{"baton.hold.active": 1, "baton.hold.oldest_age": 110, "baton.wait.active": 50, "baton.wait.oldest_age": 50})
		_ = stuck.Unlock(t.Context())
		time.Sleep(time.Second)
		check(map[string]float64{"baton.hold.active": 0, "baton.hold.oldest_age": 0, "baton.wait.active": 0, "baton.wait.oldest_age": 0})
	})
}

// A pausedStore grants nothing until a time.
type pausedStore struct {
	driver.Store
	until time.Time
}

type pausedSession struct {
	driver.Session
	until time.Time
}

func (s pausedStore) Open(l driver.Listener) driver.Session {
	return pausedSession{s.Store.Open(l), s.until}
}

func (s pausedSession) Acquire(ctx context.Context, c driver.Claim, queue bool) (driver.Status, error) {
	if left := time.Until(s.until); left > 0 {
		return driver.Status{Pause: left, PauseReason: "it has restarted"}, nil
	}
	return s.Session.Acquire(ctx, c, queue)
}

func TestPauseCountsOnceHoweverManyWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, check := metered(t, pausedStore{memstore.New(), time.Now().Add(15 * time.Second)})
		locks := client()
		for _, name := range []string{"a", "b", "c"} {
			go func() { _, _ = locks.TryLock(t.Context(), name) }()
		}
		time.Sleep(20 * time.Second)
		check(map[string]float64{"baton.pause.time": 15, "baton.hold.active": 3})
	})
}

func TestOneObserverDoesNotHideTheOldestOfAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, check := metered(t, memstore.New())
		for _, name := range []string{"old", "new"} {
			if _, err := client().Lock(t.Context(), name); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Minute)
		}
		check(map[string]float64{"baton.hold.active": 2, "baton.hold.oldest_age": 120})
	})
}

func TestWaitForAConditionIsOneWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, check := metered(t, memstore.New())
		locks, start := client(), time.Now()
		late := baton.When(func(context.Context, *baton.Hold) (bool, error) { return time.Since(start) >= time.Minute, nil })
		go func() { _, _ = locks.Lock(t.Context(), "impatient", late, baton.Wait(50*time.Second)) }()
		go func() { _, _ = locks.Lock(t.Context(), "patient", late, baton.HoldAtMost(time.Minute)) }()
		time.Sleep(40 * time.Second)
		check(map[string]float64{"baton.wait.active": 2, "baton.wait.oldest_age": 40})
		time.Sleep(30 * time.Second)
		check(map[string]float64{"baton.wait.active": 0, "baton.busy": 1, "baton.hold.active": 1, "baton.hold.oldest_age": 10})
		time.Sleep(time.Minute)
		check(map[string]float64{"baton.hold.active": 0, "baton.lost": 1})
	})
}
