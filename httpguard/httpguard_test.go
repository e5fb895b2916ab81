package httpguard_test

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/httpguard"
	"github.com/batonlock/baton/internal/faulty"
	"github.com/batonlock/baton/store/memstore"
)

var (
	byHeader = httpguard.IdempotencyKey(func(r *http.Request) string { return r.Header.Get("User") })
	byUser   = httpguard.KeyFunc(func(r *http.Request) (string, error) { return r.Header.Get("User"), nil })
	quiet    = httpguard.WithLogger(slog.New(slog.DiscardHandler))
)

func request(ctx context.Context, method, url, user string, keys ...string) *http.Request {
	r, _ := http.NewRequestWithContext(ctx, method, url, nil)
	r.Header.Set("User", user)
	for _, key := range keys {
		r.Header.Add("Idempotency-Key", key)
	}
	return r
}

func order(ctx context.Context) *http.Request { return request(ctx, "POST", "/orders", "u1", `"k"`) }

// expect serves the request, and checks the status and the form of a refusal.
func expect(t *testing.T, h http.Handler, r *http.Request, status int) *httptest.ResponseRecorder {
	t.Helper()
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	if w.Code != status {
		t.Errorf("got %d %s, want %d", w.Code, w.Body, status)
		return w
	}
	if status == 400 || status == 409 || status == 422 || status == 503 {
		var problem struct{ Status int }
		if json.Unmarshal(w.Body.Bytes(), &problem) != nil || problem.Status != status || w.Header().Get("Content-Type") != "application/problem+json" {
			t.Errorf("the refusal is no problem+json: %v %s", w.Header(), w.Body)
		}
		if (w.Header().Get("Retry-After") == "") != (status == 400 || status == 422) {
			t.Errorf("Retry-After is %q", w.Header().Get("Retry-After"))
		}
		if body := w.Body.String(); strings.Contains(body, fmt.Sprint("pid ", os.Getpid())) || strings.Contains(body, "secret") || strings.Contains(body, "injected") {
			t.Errorf("the refusal reveals too much: %s", body)
		}
	}
	return w
}

// bubble runs test on a fake clock, with a client whose link can fail.
func bubble(t *testing.T, test func(*testing.T, *baton.Client, *faulty.Store)) {
	synctest.Test(t, func(t *testing.T) {
		link := faulty.Wrap(memstore.New())
		locks := baton.New(link)
		defer locks.Close()
		test(t, locks, link)
	})
}

var slow = http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) })

func TestKeyIsScopedByCallerMethodAndPath(t *testing.T) {
	bubble(t, func(t *testing.T, locks *baton.Client, _ *faulty.Store) {
		ctx, h := t.Context(), httpguard.New(locks, byHeader)(slow)
		var running sync.WaitGroup
		for _, r := range []*http.Request{
			order(ctx), request(ctx, "POST", "/orders", "u2", "k"), request(ctx, "PUT", "/orders", "u1", "k"),
			request(ctx, "POST", "/other", "u1", "k"), request(ctx, "POST", "/orders", "u1", "k2"),
			request(ctx, "POST", "/orders", "u1"), request(ctx, "POST", "/orders", "u1"),
		} {
			running.Go(func() { expect(t, h, r, 200) })
		}
		synctest.Wait()
		expect(t, h, request(ctx, "POST", "/orders", "u1", "k"), 409)
		running.Wait()
		time.Sleep(time.Second)
	})
}

func TestBadKeysNeverReachTheHandler(t *testing.T) {
	bubble(t, func(t *testing.T, locks *baton.Client, _ *faulty.Store) {
		ctx, never := t.Context(), http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") })
		h := httpguard.New(locks, byHeader, httpguard.RequireKey())(never)
		for _, keys := range [][]string{nil, {""}, {`""`}, {"a", "b"}, {strings.Repeat("k", 256)}} {
			expect(t, h, request(ctx, "POST", "/", "u1", keys...), 400)
		}
		expect(t, h, request(ctx, "POST", "/", "", "k"), 400)
		expect(t, httpguard.New(locks, func(*http.Request) (string, error) { return "", errors.New("secret") })(never), order(ctx), 400)
	})
}

func TestAnyTextIsAKey(t *testing.T) {
	bubble(t, func(t *testing.T, locks *baton.Client, _ *faulty.Store) {
		h := httpguard.New(locks, func(r *http.Request) (string, error) { return r.Header.Get("User"), nil }, httpguard.Window(time.Hour))(slow)
		sum := sha256.Sum256([]byte("\xff"))
		lookalike := "#" + hex.EncodeToString(sum[:20]) // of the name that "\xff" gets
		for _, key := range []string{"7", "\xff", lookalike, strings.Repeat("k", 5000), strings.Repeat("k", 5001)} {
			expect(t, h, request(t.Context(), "POST", "/", key), 200)
			expect(t, h, request(t.Context(), "POST", "/", key), 422)
		}
	})
}

func TestWindowFollowsOnlyASuccess(t *testing.T) {
	bubble(t, func(t *testing.T, locks *baton.Client, _ *faulty.Store) {
		status := 500
		h := httpguard.New(locks, byUser, httpguard.Window(10*time.Second))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(time.Minute)
			w.WriteHeader(status)
			w.(http.Flusher).Flush()
		}))
		expect(t, h, order(t.Context()), 500)
		status = 201
		expect(t, h, order(t.Context()), 201)
		time.Sleep(3 * time.Second)
		expect(t, h, order(t.Context()), 422)
		time.Sleep(7 * time.Second)
		expect(t, h, order(t.Context()), 201)
	})
}

// sendLikeAnSDK retries what common API clients retry, for up to a minute.
func sendLikeAnSDK(t *testing.T, h http.Handler) (status int) {
	for range 60 {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, order(t.Context()))
		if status = w.Code; status != 408 && status != 409 && status != 429 && status < 500 {
			break
		}
		time.Sleep(time.Second)
	}
	return status
}

func TestFinishedRequestInvitesNoRetry(t *testing.T) {
	for name, releaseFails := range map[string]bool{"released": false, "still locked": true} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, locks *baton.Client, link *faulty.Store) {
				link.Set(func(ctx context.Context, r faulty.Request) error {
					if releaseFails && r.Op == faulty.Release && strings.HasPrefix(r.Claim.Name, "http:") {
						return faulty.ErrDown
					}
					return r.Send(ctx)
				})
				charges := 0
				h := httpguard.New(locks, byUser, quiet, httpguard.Window(5*time.Second))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					charges++
					w.WriteHeader(201)
				}))
				expect(t, h, order(t.Context()), 201)
				if status := sendLikeAnSDK(t, h); status != 422 || charges != 1 {
					t.Errorf("the duplicate ended with %d, after %d charges", status, charges)
				}
			})
		})
	}
}

func TestStoreThatIsDownGives503(t *testing.T) {
	bubble(t, func(t *testing.T, locks *baton.Client, link *faulty.Store) {
		link.Set(faulty.Refuse)
		never := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") })
		expect(t, httpguard.New(locks, byHeader, quiet)(never), order(t.Context()), 503)
	})
}

func TestPanicReleasesAndOpensNoWindow(t *testing.T) {
	bubble(t, func(t *testing.T, locks *baton.Client, _ *faulty.Store) {
		guard := httpguard.New(locks, byUser, httpguard.Window(time.Hour))
		func() {
			defer func() {
				if recover() == nil {
					t.Error("the panic was swallowed")
				}
			}()
			guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("boom") })).ServeHTTP(httptest.NewRecorder(), order(t.Context()))
		}()
		expect(t, guard(slow), order(t.Context()), 200)
	})
}

func TestDisconnectReleasesOnlyAfterTheHandler(t *testing.T) {
	bubble(t, func(t *testing.T, locks *baton.Client, _ *faulty.Store) {
		h := httpguard.New(locks, byUser, httpguard.Window(time.Hour))(slow)
		ctx, disconnect := context.WithCancel(t.Context())
		go h.ServeHTTP(httptest.NewRecorder(), order(ctx))
		synctest.Wait()
		disconnect()
		synctest.Wait()
		expect(t, h, order(t.Context()), 409)
		time.Sleep(2 * time.Second)
		expect(t, h, order(t.Context()), 422)
	})
}

// That client is the one most likely to send the request again.
func TestWindowFollowsASuccessThatTheClientMissed(t *testing.T) {
	bubble(t, func(t *testing.T, locks *baton.Client, _ *faulty.Store) {
		ctx, disconnect := context.WithCancel(t.Context())
		h := httpguard.New(locks, byUser, httpguard.Window(time.Hour))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			disconnect()
			w.WriteHeader(201)
		}))
		expect(t, h, order(ctx), 201)
		expect(t, h, order(t.Context()), 422)
	})
}

func TestHandlerHasTheFenceAndHearsOfALoss(t *testing.T) {
	bubble(t, func(t *testing.T, locks *baton.Client, link *faulty.Store) {
		w := expect(t, httpguard.New(locks, byHeader, quiet)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			link.Set(faulty.Refuse)
			<-r.Context().Done()
			if cause := context.Cause(r.Context()); !errors.Is(cause, baton.ErrLost) || httpguard.Fence(r.Context()) == 0 {
				t.Errorf("the cause is %v, and the fence %d", cause, httpguard.Fence(r.Context()))
			}
			w.WriteHeader(500)
		})), order(t.Context()), 500)
		if w.Body.Len() > 0 {
			t.Errorf("the guard added to the handler's response: %s", w.Body)
		}
	})
}
