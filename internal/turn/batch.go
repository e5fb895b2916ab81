package turn

import (
	"context"
	"slices"
	"sync"

	"github.com/batonlock/baton/driver"
)

// TryAll is that of driver.Batcher, on any store.
func (s *Session) TryAll(ctx context.Context, batch []driver.Request) {
	if batcher, ok := s.batcherFor(batch); ok {
		batcher.TryAll(ctx, batch)
	} else {
		each(batch, func(r *driver.Request) { r.Status, r.Err = s.Acquire(ctx, r.Claim, false, true) })
	}
}

// ReleaseAll is that of driver.Batcher, on any store.
func (s *Session) ReleaseAll(ctx context.Context, batch []driver.Request) {
	if batcher, ok := s.batcherFor(batch); ok {
		batcher.ReleaseAll(ctx, batch)
	} else {
		each(batch, func(r *driver.Request) { r.Err = s.Release(ctx, r.Claim, r.How) })
	}
}

// batcherFor returns the store's own batches, unless a name has a cohort to heed.
func (s *Session) batcherFor(batch []driver.Request) (driver.Batcher, bool) {
	batcher, ok := s.Session.(driver.Batcher)
	if !ok || s.inUse.Load() == 0 {
		return batcher, ok
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return batcher, !slices.ContainsFunc(batch, func(r driver.Request) bool { return s.cohorts[r.Claim.Name] != nil })
}

func each(batch []driver.Request, send func(*driver.Request)) {
	var requests sync.WaitGroup
	for i := range batch {
		requests.Go(func() { send(&batch[i]) })
	}
	requests.Wait()
}
