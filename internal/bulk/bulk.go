// Package bulk is what a store can offer beyond package driver, so that a group
// of locks costs one request and no goroutines.
package bulk

import (
	"context"

	"github.com/batonlock/baton/driver"
)

// A Session serves many claims, on distinct names, as driver.Session serves one.
// Each has its own result, and none depends on another's.
type Session interface {
	// TryAll is Acquire without queueing. It sets Status and Err.
	TryAll(ctx context.Context, batch []Request)
	// ReleaseAll is Release. It sets Err.
	ReleaseAll(ctx context.Context, batch []Request)
}

// A Request is one element of a batch.
type Request struct {
	Claim driver.Claim
	How   driver.Leave // of a release

	Status driver.Status
	Err    error
}
