package baton

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/faulty"
)

// A panicker is an observer that panics in one of its methods, for one name.
type panicker struct {
	endings
	method, name, observed string
}

func (p panicker) Waiting(_ context.Context, name, _ string) Observation {
	p.observed = name
	p.reach("Waiting")
	return p
}

func (p panicker) Held(int64) context.Context {
	p.reach("Held")
	return context.Background()
}

func (p panicker) reach(method string) {
	if method == p.method && p.observed == p.name {
		panic(method)
	}
}

func TestObserverThatPanicsLeavesNothingHeld(t *testing.T) {
	for _, method := range []string{"Waiting", "Held"} {
		simulate(t, func(r *rig) {
			outer, names := r.lock(r.client), []string{"a", "b", "c", job}
			func() {
				defer func() { equal(r, "panic", fmt.Sprint(recover()), method) }()
				_, _ = r.client.LockAll(outer.Context(), names, Reentrant())
			}()
			r.is(outer.Unlock(r.Context()), nil)
			r.pass(0)
			r.is(errorOf(r.rival.TryLockAll(r.Context(), names)), nil)
		}, WithObserver(panicker{endings: make(endings, 4), method: method, name: "b"}))
	}
}

// A stuckLog takes a record only when the test does.
type stuckLog struct {
	slog.Handler
	messages chan string
}

func (stuckLog) Enabled(context.Context, slog.Level) bool { return true }

func (l stuckLog) Handle(_ context.Context, r slog.Record) error {
	l.messages <- r.Message
	return nil
}

func TestStuckLoggerPilesUpNoGoroutines(t *testing.T) {
	const holds = 2000
	simulate(t, func(r *rig) {
		log := stuckLog{slog.DiscardHandler, make(chan string)}
		c := New(r.link, WithLogger(slog.New(log)))
		defer c.Close()
		for i := range holds {
			r.is(errorOf(c.Lock(r.Context(), fmt.Sprint(i))), nil)
		}
		before := runtime.NumGoroutine()
		r.link.Set(faulty.Refuse)
		r.pass(time.Minute)
		if grown := runtime.NumGoroutine() - before; grown > 100 {
			r.Errorf("%d more goroutines", grown)
		}
		for lost := 0; lost < holds; {
			if <-log.messages == "baton: hold lost" {
				lost++
			}
		}
	})
}

func TestObserverHearsOfAFailedRelease(t *testing.T) {
	ended := make(endings, 2)
	simulate(t, func(r *rig) {
		h := r.lock(r.client)
		r.link.Set(faulty.Refuse)
		r.is(h.Unlock(r.Context()), ErrUnreleased)
		r.is(<-ended, ErrUnreleased)
	}, WithObserver(ended))
}

func TestReleaseByTokenElsewhereIsObservedAsAnUnlock(t *testing.T) {
	ended := make(endings, 2)
	simulate(t, func(r *rig) {
		h := r.lock(r.client, TTL(time.Hour))
		r.is(r.rival.Unlock(r.Context(), job, h.Token()), nil)
		r.pass(time.Minute)
		r.is(<-ended, nil)

		r.lock(r.client, TTL(time.Second)).Token()
		r.pass(time.Minute)
		r.is(<-ended, ErrLost)
	}, WithObserver(ended))
}
