// Package quorum declares what quorumstore needs of a redisstore session beyond
// the driver contract.
package quorum

import (
	"context"

	"github.com/batonlock/baton/driver"
)

// A Voter is a session on one server of a quorum.
type Voter interface {
	driver.Session
	// Vote is Acquire. On a free lock, its fence is likely to be the same on servers whose clocks
	// roughly agree, and then needs no SetFence.
	Vote(ctx context.Context, c driver.Claim, queue bool) (driver.Status, error)
	// SetFence gives a holding claim the fence in c, and keeps every later fence
	// of this server above it. It returns ErrLost if the claim does not hold.
	SetFence(ctx context.Context, c driver.Claim) error
	// Server identifies the server process that answered last. It is empty if
	// that is not known.
	Server() string
}
