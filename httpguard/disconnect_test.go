package httpguard_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/httpguard"
	"github.com/batonlock/baton/internal/faulty"
	"github.com/batonlock/baton/store/memstore"
)

// Each handler has charged by the time that its client hangs up.
func TestClientThatHangsUpAndRetriesIsChargedOnce(t *testing.T) {
	for name, finish := range map[string]http.HandlerFunc{
		"heeds its context": func(w http.ResponseWriter, r *http.Request) {
			if r.Context().Err() != nil {
				w.WriteHeader(500)
			}
		},
		"writes nothing": func(http.ResponseWriter, *http.Request) {},
		"hijacks": func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_, _ = io.WriteString(conn, "HTTP/1.1 201 Created\r\n\r\n")
				_ = conn.Close()
			}
		},
		"aborts its response, as a reverse proxy does": func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(201)
			panic(http.ErrAbortHandler)
		},
	} {
		t.Run(name, func(t *testing.T) {
			locks := baton.New(memstore.New())
			defer locks.Close()
			ctx, hangUp := context.WithCancel(t.Context())
			defer hangUp()
			var charges atomic.Int32
			served := make(chan struct{}, 2)
			guard := httpguard.New(locks, byUser, httpguard.Window(time.Hour))
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, outer *http.Request) {
				defer func() { served <- struct{}{} }()
				guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if charges.Add(1) == 1 {
						hangUp()
						<-outer.Context().Done()
						finish(w, r)
					}
				})).ServeHTTP(w, outer)
			}))
			defer server.Close()
			if response, err := server.Client().Do(request(ctx, "POST", server.URL, "u1", "k")); err == nil {
				_ = response.Body.Close()
				t.Fatal("the first request was answered")
			}
			<-served
			response, err := server.Client().Do(request(t.Context(), "POST", server.URL, "u1", "k"))
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if response.StatusCode != 422 || charges.Load() != 1 {
				t.Errorf("the retry got %d, after %d charges", response.StatusCode, charges.Load())
			}
		})
	}
}

func pauseGrants(ctx context.Context, r faulty.Request) error {
	if r.Op != faulty.Acquire {
		return r.Send(ctx)
	}
	*r.Status = driver.Status{Pause: 10 * time.Second, PauseReason: "it has restarted"}
	return nil
}

func TestWindowIsRecordedDespiteAnOutage(t *testing.T) {
	for name, fault := range map[string]faulty.Fault{"refused": faulty.Refuse, "replies lost": faulty.LoseReply, "paused": pauseGrants} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, locks *baton.Client, link *faulty.Store) {
				charges := 0
				h := httpguard.New(locks, byUser, quiet, httpguard.Window(3*time.Second))(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
					if charges++; charges == 1 {
						link.Set(fault)
						time.AfterFunc(8*time.Second, func() { link.Set(nil) })
					}
				}))
				began := time.Now()
				expect(t, h, order(t.Context()), 200)
				if took := time.Since(began); took > 3*time.Second {
					t.Errorf("the response waited %v for the store", took)
				}
				if status := sendLikeAnSDK(t, h); status != 422 || charges != 1 {
					t.Errorf("the duplicate ended with %d, after %d charges", status, charges)
				}
				time.Sleep(time.Minute)
				expect(t, h, order(t.Context()), 200)
			})
		})
	}
}

func TestServersDeadlineOutlivesADisconnect(t *testing.T) {
	bubble(t, func(t *testing.T, locks *baton.Client, _ *faulty.Store) {
		ctx, disconnect := context.WithTimeout(t.Context(), time.Minute)
		defer disconnect()
		expect(t, httpguard.New(locks, byHeader)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			disconnect()
			<-r.Context().Done()
			if err := r.Context().Err(); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("the context ended with %v", err)
			}
		})), order(ctx), 200)
	})
}

// Otherwise it would hold its lock for ever.
func TestStreamEndsWithItsClient(t *testing.T) {
	bubble(t, func(t *testing.T, locks *baton.Client, _ *faulty.Store) {
		ctx, disconnect := context.WithCancel(t.Context())
		expect(t, httpguard.New(locks, byHeader)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			disconnect()
			synctest.Wait()
			if r.Context().Err() == nil {
				t.Error("the stream goes on")
			}
		})), order(ctx), 200)
	})
}

func TestLossOfAnOuterLockEndsTheHandlersContext(t *testing.T) {
	bubble(t, func(t *testing.T, locks *baton.Client, _ *faulty.Store) {
		outer := httpguard.New(locks, func(*http.Request) (string, error) { return "outer", nil }, quiet)
		expect(t, outer(httpguard.New(locks, byHeader)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if _, err := locks.ForceUnlock(t.Context(), "http:outer"); err != nil {
				t.Error(err)
			}
			time.Sleep(time.Minute)
			if cause := context.Cause(r.Context()); !errors.Is(cause, baton.ErrLost) {
				t.Errorf("the cause is %v", cause)
			}
		}))), order(t.Context()), 200)
	})
}

func TestSuccessOnAClosedClientKeepsItsKeyLocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		closing, other := baton.New(store), baton.New(store)
		defer other.Close()
		guard := func(locks *baton.Client) http.Handler {
			return httpguard.New(locks, byUser, quiet, httpguard.Window(time.Minute))(
				http.HandlerFunc(func(http.ResponseWriter, *http.Request) { _ = closing.Close() }))
		}
		expect(t, guard(closing), order(t.Context()), 200)
		time.Sleep(10 * time.Second)
		expect(t, guard(other), order(t.Context()), 409)
	})
}
