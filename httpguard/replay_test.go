package httpguard_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/httpguard"
	"github.com/batonlock/baton/internal/faulty"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store/memstore"
	"github.com/batonlock/baton/store/redisstore"
)

func TestTwoServersGiveImpatientClientsOneAnswer(t *testing.T) {
	redis := testenv.StartRedis(t)
	var executions atomic.Int32
	var urls []string
	for range 2 {
		s, err := redisstore.FromURL(redis.URL())
		if err != nil {
			t.Fatal(err)
		}
		locks := baton.New(s)
		defer locks.Close()
		server := httptest.NewServer(httpguard.New(locks, byHeader)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			n := executions.Add(1)
			time.Sleep(time.Second) // beyond its client's first timeouts
			w.WriteHeader(http.StatusCreated)
			fmt.Fprint(w, "order ", n)
		})))
		defer server.Close()
		urls = append(urls, server.URL+"/orders")
	}
	var clients sync.WaitGroup
	for i := range 200 {
		clients.Go(func() {
			for attempt := 1; attempt < 100; attempt++ {
				client := http.Client{Timeout: time.Duration(attempt) * 100 * time.Millisecond}
				if response, err := client.Do(request(t.Context(), "POST", urls[(i+attempt)%2], "u1", "k")); err == nil {
					body, err := io.ReadAll(response.Body)
					if _ = response.Body.Close(); err == nil && response.StatusCode != 409 && response.StatusCode != 503 {
						if response.StatusCode != 201 || string(body) != "order 1" {
							t.Errorf("got %s %s", response.Status, body)
						}
						return
					}
				}
				time.Sleep(300 * time.Millisecond)
			}
			t.Error("no answer")
		})
	}
	if clients.Wait(); executions.Load() != 1 {
		t.Errorf("%d executions", executions.Load())
	}
}

func post(ctx context.Context, url, user, body string) *http.Request {
	r := request(ctx, "POST", url, user, "k")
	r.Body = io.NopCloser(strings.NewReader(body))
	return r
}

// A shop counts its runs, and answers as told.
type shop struct {
	runs, status int
	answer       string
}

func (s *shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.runs++
	_, _ = io.CopyN(io.Discard, r.Body, 2) // and leaves the rest
	w.Header().Set("Location", "/orders/caf\xe9")
	w.Header().Set("Set-Cookie", "session=secret")
	w.WriteHeader(s.status)
	fmt.Fprint(w, s.answer, s.runs)
}

func (s *shop) ran(t *testing.T, want int) {
	t.Helper()
	if synctest.Wait(); s.runs != want {
		t.Errorf("%d runs, want %d", s.runs, want)
	}
}

func TestRetryGetsTheFirstResponseForADay(t *testing.T) {
	bubble(t, func(t *testing.T, locks *baton.Client, link *faulty.Store) {
		ctx, s := t.Context(), &shop{status: 201}
		h := httpguard.New(locks, byHeader)(s)
		if first := expect(t, h, post(ctx, "/orders?a", "u1", "body"), 201); first.Header().Get("Set-Cookie") == "" {
			t.Error("the first response lost its cookie")
		}
		time.Sleep(23 * time.Hour)
		reads, acquires := link.Calls(faulty.Value), link.Calls(faulty.Acquire)
		w := expect(t, h, post(ctx, "/orders?a", "u1", "body"), 201)
		if got := w.Header(); w.Body.String() != "1" || got.Get("Location") != "/orders/caf\xe9" || got.Get("Set-Cookie") != "" || got.Get("Idempotent-Replayed") != "true" {
			t.Errorf("the replay is %v %s", got, w.Body)
		}
		if link.Calls(faulty.Value) != reads+1 || link.Calls(faulty.Acquire) != acquires {
			t.Error("the replay took more than one request")
		}
		for _, other := range []*http.Request{post(ctx, "/orders?b", "u1", "body"), post(ctx, "/orders?a", "u1", "bodY")} {
			if w := expect(t, h, other, 422); !strings.Contains(w.Body.String(), "key-reused") {
				t.Errorf("got %s", w.Body)
			}
		}
		s.ran(t, 1)
		expect(t, h, post(ctx, "/orders?a", "u2", "body"), 201)
		s.ran(t, 2)
		time.Sleep(time.Hour)
		expect(t, h, post(ctx, "/orders?a", "u1", "body"), 201)
		s.ran(t, 3)
	})
}

func TestOnlyAFinalResponseIsKept(t *testing.T) {
	for status, runs := range map[int]int{404: 1, 429: 2, 500: 2} {
		bubble(t, func(t *testing.T, locks *baton.Client, _ *faulty.Store) {
			s := &shop{status: status}
			for range 2 {
				expect(t, httpguard.New(locks, byHeader)(s), post(t.Context(), "/", "u1", ""), status)
			}
			s.ran(t, runs)
		})
	}
}

func TestLargeResponseStillPreventsASecondRun(t *testing.T) {
	for _, size := range []int{baton.MaxValue - 10, 2 * baton.MaxValue} {
		bubble(t, func(t *testing.T, locks *baton.Client, _ *faulty.Store) {
			s := &shop{status: 201, answer: strings.Repeat("x", size)}
			h := httpguard.New(locks, byHeader)(s)
			if w := expect(t, h, post(t.Context(), "/", "u1", ""), 201); w.Body.Len() != size+1 {
				t.Errorf("the first response has %d bytes", w.Body.Len())
			}
			if w := expect(t, h, post(t.Context(), "/", "u1", ""), 422); !strings.Contains(w.Body.String(), "response-not-kept") {
				t.Errorf("got %s", w.Body)
			}
			s.ran(t, 1)
		})
	}
}

func TestResponseIsStoredDespiteAnOutage(t *testing.T) {
	for _, outage := range []time.Duration{5 * time.Second, 30 * time.Second} {
		bubble(t, func(t *testing.T, locks *baton.Client, link *faulty.Store) {
			runs := 0
			h := httpguard.New(locks, byHeader, quiet)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				runs++
				link.Set(faulty.Refuse)
				time.AfterFunc(outage, func() { link.Set(nil) })
			}))
			expect(t, h, order(t.Context()), 200)
			time.Sleep(outage + time.Second)
			if status := sendLikeAnSDK(t, h); status != 200 || runs != 1 {
				t.Errorf("the retry got %d, after %d runs", status, runs)
			}
		})
	}
}

func TestKeyWithoutItsCallerIsNeverReplayed(t *testing.T) {
	bubble(t, func(t *testing.T, locks *baton.Client, _ *faulty.Store) {
		s := &shop{status: 201}
		h := httpguard.New(locks, func(r *http.Request) (string, error) {
			_, err := byHeader(r)
			return r.Header.Get("Idempotency-Key"), err
		})(s)
		expect(t, h, post(t.Context(), "/", "u1", ""), 201)
		if w := expect(t, h, post(t.Context(), "/", "u2", ""), 201); w.Body.String() != "2" {
			t.Errorf("one caller got another's response: %s", w.Body)
		}
	})
}

func TestReadsNeedNoKey(t *testing.T) {
	bubble(t, func(t *testing.T, locks *baton.Client, link *faulty.Store) {
		link.Set(faulty.Refuse)
		h := httpguard.New(locks, byHeader, httpguard.RequireKey())(slow)
		expect(t, h, request(t.Context(), "GET", "/", "u1"), 200)
		expect(t, h, request(t.Context(), "GET", "/", "u1", "k"), 200)
	})
}

// A valueless store hides every optional part of its sessions.
type valueless struct{ driver.Store }

func (s valueless) Open(l driver.Listener) driver.Session {
	return struct{ driver.Session }{s.Store.Open(l)}
}

func TestStoreWithoutValuesRefusesTheRetry(t *testing.T) {
	locks := baton.New(valueless{memstore.New()})
	defer locks.Close()
	h := httpguard.New(locks, byHeader)(&shop{status: 201})
	expect(t, h, post(t.Context(), "/", "u1", ""), 201)
	expect(t, h, post(t.Context(), "/", "u1", ""), 422)
}

// twice sends one request twice through outer and the guard, and returns the second response.
func twice(t *testing.T, outer func(http.Handler) http.Handler, handler http.HandlerFunc) (retry *httptest.ResponseRecorder) {
	synctest.Test(t, func(t *testing.T) {
		locks := baton.New(memstore.New())
		defer locks.Close()
		guarded := outer(httpguard.New(locks, byHeader)(handler))
		for range 2 {
			retry = httptest.NewRecorder()
			guarded.ServeHTTP(retry, post(t.Context(), "/orders", "u1", "x"))
			synctest.Wait()
		}
	})
	return retry
}

func TestFlushedResponseIsReplayed(t *testing.T) {
	retry := twice(t, func(h http.Handler) http.Handler { return h }, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, "hel")
		w.(http.Flusher).Flush()
		fmt.Fprint(w, "lo")
	})
	if retry.Code != 201 || retry.Body.String() != "hello" || retry.Header().Get("Idempotent-Replayed") == "" {
		t.Errorf("got %d %v %s", retry.Code, retry.Header(), retry.Body)
	}
}

func TestReplayHasItsOwnOuterHeaders(t *testing.T) {
	requests := 0
	retry := twice(t, func(h http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests++
			for _, name := range []string{"Added", "Kept", "Removed", "Replaced"} {
				w.Header().Set(name, fmt.Sprint(requests))
			}
			h.ServeHTTP(w, r)
		})
	}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Add("Added", "inner")
		w.Header().Del("Removed")
		w.Header().Set("Replaced", "inner")
	})
	if got, want := fmt.Sprint(retry.Header()), "map[Added:[2 inner] Idempotent-Replayed:[true] Kept:[2] Replaced:[inner]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestHandlerThatGivesUpInSilenceIsNotReplayedAsASuccess(t *testing.T) {
	retry := twice(t, func(h http.Handler) http.Handler { return http.TimeoutHandler(h, time.Second, "") },
		func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	if retry.Code != 422 || !strings.Contains(retry.Body.String(), "response-not-kept") {
		t.Errorf("got %d %s", retry.Code, retry.Body)
	}
}
