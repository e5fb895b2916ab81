package redisstore

import (
	"bytes"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

func TestTriesOnOneNameShareAnAnswer(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	proxy := testenv.StartProxy(t, server.Addr)
	var records atomic.Int64
	proxy.HoldRequest(func(request []byte) bool {
		records.Add(int64(bytes.Count(request, []byte("\r\nbaton1 "))))
		return false
	})
	store, err := FromURL(proxy.URL(), RestartGrace(0))
	if err != nil {
		t.Fatal(err)
	}
	s := store.Open(deaf{}).(*session)
	defer s.Close()

	claim := func(name string) driver.Claim {
		return driver.Claim{Name: name, ID: rand.Text(), Owner: driver.Owner{Label: rand.Text()}, Life: time.Hour}
	}
	// tryAll tries the claims in one batch, of which so many must reach the server.
	tryAll := func(sent int64, claims ...driver.Claim) []driver.Request {
		t.Helper()
		batch := make([]driver.Request, len(claims))
		for i, c := range claims {
			batch[i].Claim = c
		}
		records.Store(0)
		if s.TryAll(t.Context(), batch); records.Load() != sent {
			t.Errorf("%d of %d tries were sent, want %d", records.Load(), len(claims), sent)
		}
		return batch
	}
	refusedBy := func(holder driver.Request, refused ...driver.Request) {
		t.Helper()
		for _, r := range refused {
			shown := r.Status.Holders
			if holder.Status.Fence == 0 || r.Err != nil || r.Status.Fence != 0 || len(shown) != 1 ||
				shown[0].Owner != holder.Claim.Owner || shown[0].Fence != holder.Status.Fence || shown[0].Left < time.Hour-time.Minute {
				t.Errorf("got %+v, want a refusal by %+v", r, holder)
			}
		}
	}

	barred := claim("b")
	if err := s.Release(t.Context(), barred, driver.Leave{Unsure: true}); !errors.Is(err, driver.ErrNotHeld) {
		t.Fatal(err)
	}
	afterLost := tryAll(3, barred, claim("b"), claim("b"))
	if !errors.Is(afterLost[0].Err, driver.ErrLost) {
		t.Errorf("a barred claim got %+v", afterLost[0])
	}
	refusedBy(afterLost[1], afterLost[2])

	free := tryAll(1, claim("a"), claim("a"), claim("a"))
	holder := free[0]
	refusedBy(holder, free[1:]...)
	refusedBy(holder, tryAll(1, claim("a"), claim("a"), claim("a"))...)

	resent := tryAll(2, claim("a"), holder.Claim, claim("a"))
	refusedBy(holder, resent[0], resent[2])
	if resent[1].Status.Fence != holder.Status.Fence {
		t.Errorf("the holder's resent try got %+v", resent[1])
	}

	proxy.DropReply(testenv.Containing("baton:c"))
	for _, r := range tryAll(1, claim("c"), claim("c")) {
		if !errors.Is(r.Err, driver.ErrUnavailable) {
			t.Errorf("without a reply, a try got %+v", r)
		}
	}
}
