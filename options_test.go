package baton

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"
)

func TestAnyAcceptedTermsGiveALastingHold(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 0))
	for range 300 {
		lease := minLife + upTo(random, pick(random, 100*ms, 10*time.Second, time.Minute))
		grace := upTo(random, lease)
		simulate(t, func(r *rig) {
			h, err := r.client.Lock(r.Context(), job, Lease(lease), Grace(grace))
			if errors.Is(err, ErrInvalid) && grace > lease/2 {
				return
			}
			r.is(err, nil)
			r.pass(3 * lease)
			if err := h.Unlock(r.Context()); err != nil {
				r.Fatalf("lease %v, grace %v: %v", lease, grace, err)
			}
		})
	}
}
