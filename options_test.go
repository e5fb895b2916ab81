package baton

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/faulty"
	"github.com/batonlock/baton/internal/resend"
)

func upTo(random *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(d)))
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// A witness checks each new hold against those that came before it.
type witness struct {
	mu     sync.Mutex
	shared map[*Hold]bool
}

func (w *witness) admit(h *Hold, shared bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for old, oldShared := range w.shared {
		if shared && oldShared {
			continue
		}
		if old.Context().Err() == nil {
			return fmt.Errorf("fences %d and %d are both live", old.Fence(), h.Fence())
		}
		if old.Fence() >= h.Fence() {
			return fmt.Errorf("fence %d follows %d", h.Fence(), old.Fence())
		}
	}
	w.shared[h] = shared
	return nil
}

// storm changes the link's fault at random until ctx ends.
func storm(ctx context.Context, link *faulty.Store, random *rand.Rand) {
	for resend.Sleep(ctx, upTo(random, 4*time.Second)) {
		link.Set(pick(random, nil, nil, nil, faulty.Refuse, faulty.LoseReply,
			faulty.Swallow(upTo(random, 3*time.Second)), faulty.DelayReply(upTo(random, 2*time.Second))))
	}
	link.Set(nil)
}

// work takes the lock on random terms until ctx ends.
func (w *witness) work(ctx context.Context, c *Client, random *rand.Rand) error {
	for resend.Sleep(ctx, upTo(random, time.Second)) {
		shared, life := random.IntN(3) == 0, time.Second+upTo(random, 3*time.Second)
		opts := []Option{
			pick(random, Lease(life), Lease(life), TTL(life)),
			pick(random, nil, nil, Wait(0), Wait(upTo(random, 5*time.Second))),
			pick(random, nil, nil, Grace(life/3), HoldAtLeast(life/2), HoldAtMost(life)),
		}
		if shared {
			opts = append(opts, Shared())
		}
		h, err := c.Lock(ctx, job, opts...)
		if errors.Is(err, ErrBusy) || errors.Is(err, ErrUnavailable) || err != nil && errors.Is(err, ctx.Err()) {
			continue
		} else if err != nil {
			return err
		}
		if err := w.admit(h, shared); err != nil {
			return err
		}
		time.Sleep(upTo(random, 2*life))
		lost := h.Context().Err() != nil
		if err := h.Unlock(ctx); lost && !errors.Is(err, ErrLost) {
			return errors.Join(errors.New("a loss went unreported"), err)
		}
	}
	return nil
}

func TestPromisesHoldUnderRandomFaults(t *testing.T) {
	for seed := range uint64(25) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulate(t, func(r *rig) {
				ctx, w := r.within(3*time.Minute), witness{shared: map[*Hold]bool{}}
				var wg sync.WaitGroup
				var clients []*Client
				for i := range uint64(3) {
					link := faulty.Wrap(r.store)
					if i == 0 {
						link.Deafen()
					}
					c := New(link)
					r.Cleanup(func() { r.is(c.Close(), nil) })
					clients = append(clients, c)
					wg.Go(func() { storm(ctx, link, rand.New(rand.NewPCG(seed, i))) })
					for j := range uint64(3) {
						wg.Go(func() {
							if err := w.work(ctx, c, rand.New(rand.NewPCG(seed, 10+3*i+j))); err != nil {
								r.Error(err)
							}
						})
					}
				}
				wg.Wait()
				equal(r, "enough holds to prove anything", len(w.shared) >= 10, true)
				r.pass(driver.DefaultLease)
				equal(r, "claims", r.claims(), 0)
				for _, c := range clients {
					r.forgotten(c)
				}
			})
		})
	}
}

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
