// Package httpguard is net/http middleware that runs a request once, however often it is sent.
//
//	guard := httpguard.New(locks, httpguard.IdempotencyKey(userOf))
//	mux.Handle("POST /orders", guard(orders))
//
// While a request runs, on any server, another with its key gets 409. Afterwards, a retry with
// an [IdempotencyKey] gets the first response. With a key of your own it gets 422, within the
// [Window] after a success. If the store is down a request gets 503, and the handler does not run.
package httpguard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/batonlock/baton"
)

// An Option configures [New].
type Option func(*guard)

// Window sets for how long an [IdempotencyKey]'s response is replayed, in place of 24 hours.
// Any other key is refused for d after a request with it has succeeded, which means a status
// below 400. That refusal is a 422, which clients do not retry.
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

// New returns the middleware. A handler's context ends if the lock is lost or the
// request's deadline passes. A client's disconnect ends it only once the handler
// has flushed its response or hijacked the connection. The lock is released once
// the handler has returned or panicked. Equal keys are duplicates under every
// guard on the store, so put the route in the key where routes must not block
// each other.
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

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := new(headerKey)
	r = r.WithContext(context.WithValue(r.Context(), headerKeySlot{}, header))
	switch key, err := g.key(r); {
	case err != nil:
		badKey(w, err)
	case key == "" && g.required && !header.unneeded:
		badKey(w, errMissing)
	case key == "":
		g.next.ServeHTTP(w, r)
	case header.replayable != "" && strings.Contains(key, header.replayable):
		g.serveOrReplay(w, r, key)
	default:
		g.serveOrRefuse(w, r, key)
	}
}

func (g *guard) serveOrRefuse(w http.ResponseWriter, r *http.Request, key string) {
	hold, err := g.locks.TryLock(r.Context(), lockName("http:", key))
	if err != nil {
		g.refuseUnlocked(w, r, key, err)
		return
	}
	response := &recorder{ResponseWriter: w}
	defer func() { // also after a panic, which may follow a success
		if g.window > 0 && response.succeeded() {
			g.openWindowAndUnlock(context.WithoutCancel(r.Context()), key, hold)
		} else {
			g.unlock(r.Context(), hold)
		}
	}()
	switch processed, err := g.processed(r.Context(), key); {
	case err != nil:
		g.refuseUnavailable(w, r, err)
	case processed:
		refuseProcessed(w)
	default:
		g.serve(response, r, hold)
	}
}

// serve runs the handler, out of reach of the client's disconnect. Cancelled
// halfway, it would report a failure, and the client's retry would repeat the
// half that was done.
func (g *guard) serve(response *recorder, r *http.Request, hold *baton.Hold) {
	request := r.Context()
	ctx, cancel := context.WithCancelCause(context.WithValue(hold.Context(), fenceKey{}, hold))
	defer cancel(nil)
	if deadline, ok := request.Deadline(); ok {
		var stop context.CancelFunc
		ctx, stop = context.WithDeadline(ctx, deadline)
		defer stop()
	}
	// The request may itself run under a lock, such as another guard's.
	defer context.AfterFunc(request, func() {
		if cause := context.Cause(request); errors.Is(cause, baton.ErrLost) || errors.Is(cause, baton.ErrClosed) {
			cancel(cause)
		}
	})()
	// A stream may run until its client goes. Its status is settled by then.
	response.onStream = func() {
		context.AfterFunc(request, func() { cancel(context.Cause(request)) })
	}
	g.next.ServeHTTP(response, r.WithContext(ctx))
	response.note(http.StatusOK) // what net/http sends for a handler that wrote nothing
}

// refuseUnlocked answers a request that did not get its lock.
func (g *guard) refuseUnlocked(w http.ResponseWriter, r *http.Request, key string, err error) {
	if !errors.Is(err, baton.ErrBusy) {
		g.refuseUnavailable(w, r, err)
	} else if processed, _ := g.processed(r.Context(), key); processed {
		refuseProcessed(w) // the lock can outlast its request, as when a release fails
	} else {
		problem(w, http.StatusConflict, "in-flight", "The same request is being processed.")
	}
}

func (g *guard) refuseUnavailable(w http.ResponseWriter, r *http.Request, err error) {
	if r.Context().Err() == nil {
		g.log.ErrorContext(r.Context(), "httpguard: request refused", "error", err)
	}
	problem(w, http.StatusServiceUnavailable, "unavailable", "The request was not processed. Try again.")
}

func (g *guard) unlock(ctx context.Context, hold *baton.Hold) {
	if err := hold.Unlock(ctx); errors.Is(err, baton.ErrLost) {
		g.warnOfDuplicate(ctx, err)
	} else if err != nil {
		g.log.WarnContext(ctx, "httpguard: this request's key stays locked for now", "error", err)
	}
}

func (g *guard) warnOfDuplicate(ctx context.Context, err error) {
	g.log.WarnContext(ctx, "httpguard: a duplicate of this request may not be refused", "error", err)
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
