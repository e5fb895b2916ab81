package baton

import (
	"errors"
	"math"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/faulty"
)

func (r *rig) refused(err error, mention string) {
	r.Helper()
	if !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), mention) || len(err.Error()) > 200 {
		r.Errorf("got %v, want a short ErrInvalid that mentions %s", err, mention)
	}
}

func TestSenselessOptionsAreRefusedAtOnce(t *testing.T) {
	simulate(t, func(r *rig) {
		for mention, opts := range map[string][]Option{
			"Wait(-1ns)":             {Wait(-1)},
			"Lease(0s)":              {Lease(0)},
			"Lease(15ns)":            {Lease(15)},
			"TTL(-1s)":               {TTL(-time.Second)},
			"10 years":               {TTL(math.MaxInt64)},
			"HoldAtLeast(-1ns)":      {HoldAtLeast(-1)},
			"HoldAtMost(0s)":         {HoldAtMost(0)},
			"Grace(-1ns)":            {Grace(-1)},
			"Grace(15s)":             {Grace(15 * time.Second)},
			"nothing of HoldAtMost":  {Grace(time.Second), HoldAtMost(time.Second)},
			"above HoldAtMost":       {HoldAtLeast(time.Hour), HoldAtMost(time.Minute)},
			"above TTL":              {HoldAtLeast(time.Hour), TTL(time.Minute)},
			"Lease and TTL":          {Lease(time.Minute), TTL(time.Minute)},
			"Shared and Permits":     {Shared(), Permits(1, 2)},
			"Permits(0, 1)":          {Permits(0, 1)},
			"Permits(3, 2)":          {Permits(3, 2)},
			"Permits(1, 2147483647)": {Permits(1, math.MaxInt32)},
			"Label: want UTF-8":      {Label("\xff")},
			"at most 256 bytes":      {Label(strings.Repeat("x", 257))},
		} {
			r.refused(errorOf(r.client.Lock(r.Context(), job, opts...)), mention)
		}
		r.refused(r.lock(r.rival).Extend(r.Context(), 0), "Extend(0s)")
		r.refused(errorOf(r.client.ForceUnlock(r.Context(), job, IfFence(0))), "IfFence(0)")
		equal(r, "requests", r.link.Calls(faulty.Acquire)+r.link.Calls(faulty.Inspect), 0)
	})
}

func TestBadNamesAreRefusedByEveryCall(t *testing.T) {
	simulate(t, func(r *rig) {
		c, ctx, token := r.client, r.Context(), strings.Repeat("A", tokenLen)
		for name, mention := range map[string]string{"": "0 bytes", strings.Repeat("x", 1025): "1025 bytes", "a\xff": "UTF-8"} {
			r.refused(errorOf(c.Lock(ctx, name)), mention)
			r.refused(errorOf(c.Inspect(ctx, name)), mention)
			r.refused(errorOf(c.ForceUnlock(ctx, name)), mention)
			r.refused(errorOf(c.Resume(ctx, name, token)), mention)
			r.refused(c.Unlock(ctx, name, token), mention)
		}
	})
}

func TestClaimIsDescribedOnOneSafeLine(t *testing.T) {
	for want, c := range map[string]Claim{
		`pid 7 on web1 for 1.2s, 3s left`:      {Host: "web1", PID: 7, Age: 1234 * ms, Left: 3 * time.Second},
		`pid 7 on a\x1b[2J ("x\ny 订单") for 0s`: {Host: "a\x1b[2J", PID: 7, Label: "x\ny 订单"},
		`another library`:                      {Foreign: true, Left: -1},
	} {
		if got := c.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzToken(f *testing.F) {
	good := strings.Repeat("A7", tokenLen/2)
	for _, seed := range []string{"", good, good + "A", strings.ToLower(good), good[:12] + "\n" + good[13:], good[:24] + "é"} {
		f.Add(seed)
	}
	wellFormed := regexp.MustCompile(`^[A-Z2-7]{26}$`)
	f.Fuzz(func(t *testing.T, token string) {
		want := ErrInvalid
		if wellFormed.MatchString(token) {
			want = ErrNotHeld
		}
		simulate(t, func(r *rig) {
			h := r.lock(r.client)
			r.is(r.client.Unlock(r.Context(), job, token), want)
			r.is(errorOf(r.rival.Resume(r.Context(), job, token)), want)
			r.is(h.Unlock(r.Context()), nil)
		})
	})
}
