// Package httpguard is net/http middleware that refuses duplicate requests.
//
//	guard := httpguard.New(locks, httpguard.IdempotencyKey(userOf), httpguard.Window(time.Minute))
//	mux.Handle("POST /orders", guard(orders))
//
// While a request runs, on any server, another with its key gets 409. Within
// the [Window] after a success it gets 422. If the store is down a request gets
// 503, and the handler does not run. The guard replays no responses: a duplicate
// is refused, not answered.
package httpguard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/batonlock/baton"
)

// An Option configures [New].
type Option func(*guard)

// Window also refuses a key for d after a request with it has succeeded, which
// means a status below 400. That refusal is a 422, which clients do not retry.
func Window(d time.Duration) Option {
	if d < 0 || d > 365*24*time.Hour {
		panic(fmt.Sprintf("httpguard: Window(%v): want 0s to a year", d))
	}
	return func(g *guard) { g.window = d }
}

// RequireKey answers 400 to a request that has no key. By default that request
// runs unguarded.
func RequireKey() Option {
	return func(g *guard) { g.required = true }
}

// WithLogger replaces slog.Default for the errors that a client is not shown.
func WithLogger(log *slog.Logger) Option {
	return func(g *guard) { g.log = log }
}

type guard struct {
	locks    *baton.Client
	key      KeyFunc
	window   time.Duration
	required bool
	log      *slog.Logger
	next     http.Handler
}

// New returns the middleware. A handler's context ends if the lock is lost, and
// the lock is released once the handler has returned or panicked, even if the
// client went away sooner. Equal keys are duplicates under every guard on the
// store, so put the route in the key where routes must not block each other.
func New(locks *baton.Client, key KeyFunc, opts ...Option) func(http.Handler) http.Handler {
	g := guard{locks: locks, key: key, log: slog.Default()}
	for _, opt := range opts {
		opt(&g)
	}
	return func(next http.Handler) http.Handler {
		g := g
		g.next = next
		return &g
	}
}

var tryOnce = baton.Wait(0)

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	key, err := g.key(r)
	switch {
	case err != nil:
		badKey(w, err)
		return
	case key == "" && g.required:
		badKey(w, errMissing)
		return
	case key == "":
		g.next.ServeHTTP(w, r)
		return
	}

	answered := false
	err = g.locks.Do(r.Context(), lockName("http:", key), func(ctx context.Context, h *baton.Hold) error {
		r := r.WithContext(context.WithValue(ctx, fenceKey{}, h))
		if g.window > 0 {
			return g.serveOnce(w, r, key, &answered)
		}
		answered = true
		g.next.ServeHTTP(w, r)
		return nil
	}, tryOnce)

	switch {
	case err == nil:
	case answered:
		g.log.WarnContext(r.Context(), "httpguard: a duplicate of this request may not be refused", "error", err)
	case errors.Is(err, baton.ErrBusy):
		// The lock can outlast its request, as when a release fails.
		if processed, _ := g.processed(r.Context(), key); processed {
			refuseProcessed(w)
		} else {
			problem(w, http.StatusConflict, "The same request is being processed.")
		}
	default:
		if r.Context().Err() == nil {
			g.log.ErrorContext(r.Context(), "httpguard: request refused", "error", err)
		}
		problem(w, http.StatusServiceUnavailable, "The request was not processed. Try again.")
	}
}

// serveOnce keeps the window as a minimum hold on a second name. Only the holder
// of the first name touches it, so that a request sees the one or the other.
func (g *guard) serveOnce(w http.ResponseWriter, r *http.Request, key string, answered *bool) error {
	processed, err := g.processed(r.Context(), key)
	if err != nil {
		return err
	}
	*answered = true
	if processed {
		refuseProcessed(w)
		return nil
	}
	response := &recorder{ResponseWriter: w}
	g.next.ServeHTTP(response, r)
	// A handler that wrote nothing has succeeded, unless it was interrupted.
	if response.status >= http.StatusBadRequest || response.status == 0 && r.Context().Err() != nil {
		return nil
	}
	return g.locks.Do(context.WithoutCancel(r.Context()), lockName("http-done:", key), func(context.Context, *baton.Hold) error { return nil },
		tryOnce, baton.HoldAtLeast(g.window))
}

// processed reports whether a request with the key succeeded within the window.
func (g *guard) processed(ctx context.Context, key string) (bool, error) {
	if g.window == 0 {
		return false, nil
	}
	info, err := g.locks.Inspect(ctx, lockName("http-done:", key))
	return len(info.Holders) > 0, err
}

type fenceKey struct{}

// Fence returns the fence of the lock that guards the request whose context this
// is, or zero if none does.
func Fence(ctx context.Context) int64 {
	if h, ok := ctx.Value(fenceKey{}).(*baton.Hold); ok {
		return h.Fence()
	}
	return 0
}
