package baton

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/batonlock/baton/driver"
)

// Info is the state of one lock.
type Info struct {
	Name    string
	Holders []Claim
	Waiters []Claim // in the order they will be served
}

// A Claim describes a holder or a waiter. It never has the token.
type Claim struct {
	Mode           string // "exclusive", "shared" or "permit"
	Permits, Limit int    // in mode "permit"

	Host  string
	PID   int
	Label string

	Fence int64         // zero for a waiter
	Age   time.Duration // since the grant, or since a waiter joined the line
	Left  time.Duration // until a holder lapses unless renewed; negative if unknown

	Revoked bool // a forced release has told the holder to stop
	Foreign bool // it is another library's, and little else is known
}

// String describes the claim on one line that is safe for a terminal.
func (c Claim) String() string {
	var b strings.Builder
	if c.Foreign {
		b.WriteString("another library")
	} else {
		fmt.Fprintf(&b, "pid %d on %s", c.PID, strings.Trim(strconv.Quote(c.Host), `"`))
		if c.Label != "" {
			fmt.Fprintf(&b, " (%q)", c.Label)
		}
		fmt.Fprintf(&b, " for %v", c.Age.Round(100*time.Millisecond))
	}
	if c.Left > 0 {
		fmt.Fprintf(&b, ", %v left", c.Left.Round(100*time.Millisecond))
	}
	return b.String()
}

func describe(entries []driver.Entry) []Claim {
	claims := make([]Claim, len(entries))
	for i, e := range entries {
		claims[i] = Claim{
			Mode: e.Mode.String(), Permits: e.Permits, Limit: e.Limit,
			Host: e.Owner.Host, PID: e.Owner.PID, Label: e.Owner.Label,
			Fence: e.Fence, Age: e.Age, Left: e.Left,
			Revoked: e.Revoked, Foreign: e.Foreign,
		}
		if e.MinHold > 0 {
			claims[i].Left = max(e.Left, e.MinHold)
		}
	}
	return claims
}

func infoOf(q driver.Queue) Info {
	return Info{Name: q.Name, Holders: describe(q.Holders), Waiters: describe(q.Waiters)}
}

// usable says why the client cannot work on name, if it cannot.
func (c *Client) usable(name string) error {
	if c.closed() {
		return ErrClosed
	}
	return checkName(name)
}

// Inspect says who holds the lock and who waits for it.
func (c *Client) Inspect(ctx context.Context, name string) (Info, error) {
	if err := c.usable(name); err != nil {
		return Info{}, failed("inspect", name, err)
	}
	q, err := c.inspect(ctx, name)
	return infoOf(q), failed("inspect", name, err)
}

func (c *Client) inspect(ctx context.Context, name string) (q driver.Queue, err error) {
	err = c.resend(ctx, func() (err error) {
		q, err = c.session.Inspect(ctx, name)
		return err
	})
	return q, err
}

// List streams the locks in use whose names start with prefix, in no order. It
// is no snapshot: a lock may be missed if it changes meanwhile, and on Redis it
// may come twice. An error is the last thing it yields.
func (c *Client) List(ctx context.Context, prefix string) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		if c.closed() {
			yield(Info{}, failed("list", prefix, ErrClosed))
			return
		}
		for q, err := range c.session.List(ctx, prefix) {
			if !yield(infoOf(q), failed("list", prefix, err)) || err != nil {
				return
			}
		}
	}
}

// A ForceOption changes what [Client.ForceUnlock] does.
type ForceOption func(*force)

type force struct {
	fence    int64
	hasFence bool
	now      bool
}

// IfFence revokes only the holder that has this fence.
func IfFence(fence int64) ForceOption {
	return func(f *force) { f.fence, f.hasFence = fence, true }
}

// Now frees the lock at once. The next holder can then start before the old one
// has heard, and only fencing keeps them apart.
func Now() ForceOption {
	return func(f *force) { f.now = true }
}

// ForceUnlock revokes the lock's holders, and returns them. Their contexts end
// with [ErrLost], and the lock is free when they let go or within one lease. A
// [TTL] hold or a minimum hold ends at once. It returns [ErrNotHeld] if there is
// no such holder, and [ErrBusy] if the lock is another library's.
func (c *Client) ForceUnlock(ctx context.Context, name string, opts ...ForceOption) ([]Claim, error) {
	var f force
	for _, opt := range opts {
		opt(&f)
	}
	revoked, err := c.revoke(ctx, name, f)
	return revoked, failed("force unlock", name, err)
}

func (c *Client) revoke(ctx context.Context, name string, f force) (revoked []Claim, err error) {
	if err := c.usable(name); err != nil {
		return nil, err
	}
	if f.hasFence && f.fence <= 0 {
		return nil, fmt.Errorf("%w: IfFence(%d): a fence is positive", ErrInvalid, f.fence)
	}
	// Each request names one holder, so that one which is resent or arrives late
	// cannot revoke a successor.
	q, err := c.inspect(ctx, name)
	if err != nil {
		return nil, err
	}
	holders := slices.DeleteFunc(slices.Clone(q.Holders), func(e driver.Entry) bool {
		return e.Foreign || f.hasFence && e.Fence != f.fence
	})
	for i, e := range holders {
		if err := c.resend(ctx, func() error { return c.session.Revoke(ctx, e.Claim, f.now) }); err != nil {
			return describe(holders[:i]), err
		}
	}
	switch {
	case len(holders) > 0:
		return describe(holders), nil
	case len(q.Holders) > 0 && q.Holders[0].Foreign:
		return nil, &BusyError{Holders: describe(q.Holders)}
	case len(q.Holders) > 0:
		return nil, fmt.Errorf("%w with fence %d", ErrNotHeld, f.fence)
	}
	return nil, ErrNotHeld
}
