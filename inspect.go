package baton

import (
	"context"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/resend"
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
	Age   time.Duration // since the grant, or since a waiter joined the queue
	Left  time.Duration // until a holder lapses unless renewed; negative if unknown

	Released bool // the holder has let go, and only its minimum hold stands
	Revoked  bool // a forced release has told the holder to stop
	Foreign  bool // it is another library's, and little else is known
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
			Released: e.Left == 0 && e.MinHold > 0, Revoked: e.Revoked, Foreign: e.Foreign,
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

// Inspect says who holds the lock and who waits for it.
func (c *Client) Inspect(ctx context.Context, name string) (Info, error) {
	if err := c.usable(name); err != nil {
		return Info{}, failed("inspect", name, err)
	}
	q, err := c.inspect(ctx, name)
	return infoOf(q), failed("inspect", name, err)
}

func (c *Client) inspect(ctx context.Context, name string) (q driver.Queue, err error) {
	err = resend.Do(ctx, func() (err error) {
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
		if c.open.Err() != nil {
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
