package release

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batonlock/baton/driver"
)

func TestEveryReleaseGetsItsTurnWhileOthersKeepFailing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back := time.Now().Add(5 * time.Second)
		r := New(func(_ context.Context, c driver.Claim, _ driver.Leave) error {
			if c.Name == "down" || time.Now().Before(back) {
				return driver.ErrUnavailable
			}
			return nil
		})
		defer r.Close(t.Context())
		for i := range 3 * maxWorkers {
			r.Add(driver.Claim{Name: "down", ID: fmt.Sprint(i)}, driver.Leave{}, back.Add(5*time.Second))
		}
		<-r.Add(driver.Claim{Name: "back"}, driver.Leave{}, back.Add(5*time.Second))
		time.Sleep(5*time.Second + 5*Interval)
		if r.Len() != 3*maxWorkers {
			t.Errorf("%d releases are left, want %d", r.Len(), 3*maxWorkers)
		}
		time.Sleep(5 * time.Second)
		if r.Len() != 0 {
			t.Errorf("%d releases outlive their claims", r.Len())
		}
	})
}

func TestHungStoreCostsBoundedWorkAndCloseEndsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		r := New(func(ctx context.Context, _ driver.Claim, _ driver.Leave) error {
			calls.Add(1)
			<-ctx.Done()
			return ctx.Err()
		})
		until := time.Now().Add(time.Hour)
		for i := range maxUnconfirmed + 100 {
			r.Add(driver.Claim{ID: fmt.Sprint(i)}, driver.Leave{Unsure: true}, until)
		}
		r.Add(driver.Claim{ID: "held", Fence: 1}, driver.Leave{}, until)
		tried := r.Add(driver.Claim{ID: "held", Fence: 1}, driver.Leave{}, until)
		synctest.Wait()
		if calls.Load() != maxWorkers || r.Len() != maxUnconfirmed+1 {
			t.Errorf("%d calls in flight and %d releases", calls.Load(), r.Len())
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		r.Close(ctx)
		<-tried
		<-r.Add(driver.Claim{ID: "late"}, driver.Leave{}, until)
	})
}

func TestOnlyAnUnknownOutcomeIsUnsettled(t *testing.T) {
	denied := errors.New("denied")
	for _, c := range []struct {
		fence int64
		err   error
		want  bool
	}{
		{1, nil, false}, {1, driver.ErrNotHeld, false}, {1, driver.ErrRevoked, false}, {0, denied, false},
		{1, denied, true}, {0, driver.ErrUnavailable, true},
	} {
		if got := Unsettled(driver.Claim{Fence: c.fence}, c.err); got != c.want {
			t.Errorf("fence %d, error %v: got %v", c.fence, c.err, got)
		}
	}
}
