package driver

import (
	"fmt"
	"time"
)

// Mode says which claims can hold a name together.
type Mode uint8

const (
	// Exclusive fits with no other claim.
	Exclusive Mode = iota
	// Shared fits with other Shared claims.
	Shared
	// Permit fits with other Permit claims, up to the smallest of their limits.
	Permit
)

func (m Mode) String() string {
	switch m {
	case Exclusive:
		return "exclusive"
	case Shared:
		return "shared"
	case Permit:
		return "permit"
	}
	return fmt.Sprintf("Mode(%d)", uint8(m))
}

// Owner says who made a claim.
type Owner struct {
	Host  string
	PID   int
	Label string
}

// A Claim is one request for a name. The client has validated it.
type Claim struct {
	// Name is 1 to 1,024 bytes of UTF-8.
	Name string
	// ID is 26 random characters of A-Z and 2-7. It is the hold's token.
	ID    string
	Owner Owner

	Mode Mode
	// Permits of Limit are claimed in mode Permit.
	Permits, Limit int

	// Life is how long a grant lasts unless it is renewed.
	Life time.Duration
	// Fixed marks a TTL hold, which is not renewed and outlives its process.
	Fixed bool
	// MinHold is how long after the grant the name stays taken, whatever
	// becomes of the holder.
	MinHold time.Duration

	// Fence is zero until the claim is granted.
	Fence int64
}

// An Entry is a claim as the store sees it. Its MinHold is what remains.
type Entry struct {
	Claim
	// Age is the time since the grant, or since a waiter joined the queue.
	Age time.Duration
	// Left is the time to a holder's deadline, leaving out its minimum hold.
	// It is zero once the holder has let go and only the minimum hold stands,
	// and negative if the store cannot tell.
	Left time.Duration
	// Revoked marks a holder that has been told to stop.
	Revoked bool
	// Foreign marks the claim of another library. Little else is then known.
	Foreign bool
}

// A Queue is the state of one name.
type Queue struct {
	Name    string
	Holders []Entry
	Waiters []Entry // in the order they will be served
}
