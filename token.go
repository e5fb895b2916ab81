package baton

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/acquire"
	"github.com/batonlock/baton/internal/lease"
	"github.com/batonlock/baton/internal/release"
	"github.com/batonlock/baton/internal/resend"
)

// A token is a claim's id.
const (
	tokenLen      = acquire.IDLength
	tokenAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
)

// checkToken keeps the token out of its error, as it may be a mistyped secret.
func checkToken(token string) error {
	if len(token) != tokenLen || strings.Trim(token, tokenAlphabet) != "" {
		return fmt.Errorf("%w: a token is %d characters of A-Z and 2-7", ErrInvalid, tokenLen)
	}
	return nil
}

// Unlock releases the hold that has the token, from any process, even if ctx
// has ended. It returns [ErrNotHeld] if that hold is over, and never touches
// another. After [ErrUnavailable] the client goes on trying.
func (c *Client) Unlock(ctx context.Context, name, token string) error {
	if err := join(c.usable(name), checkToken(token)); err != nil {
		return failed("unlock", name, err)
	}
	if k := c.byToken(name, token); k != nil {
		return failed("unlock", name, k.release(ctx))
	}
	claim := driver.Claim{Name: name, ID: token}
	err := release.Send(context.WithoutCancel(ctx), c.releaseClaim, claim, driver.Leave{}, c.releases.Has(name, token))
	if release.Unsettled(claim, err) {
		c.releases.Add(claim, driver.Leave{Unsure: true}, release.Never)
	}
	return failed("unlock", name, err)
}

// Resume takes over the hold that has the token, from any process. A [TTL] hold
// keeps its deadline, and a lease is renewed from here on; [Grace] and
// [HoldAtMost] stay with the client that took the lock. It returns [ErrNotHeld]
// if that hold is over.
func (c *Client) Resume(ctx context.Context, name, token string) (*Hold, error) {
	if err := join(c.usable(name), checkToken(token)); err != nil {
		return nil, failed("resume", name, err)
	}
	k := c.byToken(name, token)
	if k == nil {
		var err error
		if k, err = c.resume(ctx, name, token); err != nil {
			return nil, failed("resume", name, err)
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.holds()[0], nil
}

// byToken returns this client's own live claim with that token, or nil.
func (c *Client) byToken(name, token string) (k *claim) {
	if l := c.leases.Find(name, token); l != nil {
		k, _ = l.Holder().(*claim)
	}
	return k
}

func (c *Client) resume(ctx context.Context, name, token string) (*claim, error) {
	if c.releases.Has(name, token) {
		return nil, ErrNotHeld // it would be released under its new holder
	}
	queue, err := c.inspect(ctx, name)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(queue.Holders, func(e driver.Entry) bool { return e.ID == token })
	if i < 0 || queue.Holders[i].Left == 0 {
		return nil, ErrNotHeld
	}
	stored := queue.Holders[i].Claim
	grant := lease.Grant{Claim: stored, Terms: lease.Terms{Life: stored.Life, Fixed: stored.Fixed}}

	// Only a renewal gives a deadline that the store stands by.
	batch := []driver.Renewal{grant.Terms.Renewal(stored, 0, 0, 0)}
	err = resend.Do(ctx, func() error {
		grant.Sent = time.Now()
		c.session.Renew(ctx, batch)
		grant.Until = batch[0].Until
		return batch[0].Err
	})
	k := c.newClaim(ctx, new(lease.Lease), stored.Mode)
	k.token = token
	if err == nil {
		err = c.leases.Start(k.lease, &grant, k)
	}
	if errors.Is(err, lease.ErrDuplicate) { // another goroutine resumed it meanwhile
		if k = c.byToken(name, token); k != nil {
			return k, nil
		}
		return nil, ErrNotHeld
	}
	if errors.Is(err, ErrLost) || errors.Is(err, lease.ErrLate) {
		return nil, ErrNotHeld
	}
	return k, err
}
