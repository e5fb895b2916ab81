package baton

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/batonlock/baton/driver"
)

// A token is a claim's id: the start of a crypto/rand.Text.
const (
	tokenLen      = 26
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
// another.
func (c *Client) Unlock(ctx context.Context, name, token string) error {
	k, err := c.byToken(name, token)
	switch {
	case err != nil:
	case k != nil:
		err = k.release(ctx)
	default:
		err = c.remove(context.WithoutCancel(ctx), driver.Claim{Name: name, ID: token}, driver.Leave{}, false)
	}
	return failed("unlock", name, err)
}

// Resume takes over the hold that has the token, from any process. A [TTL] hold
// keeps its deadline, and a lease is renewed from here on; [Grace] and
// [HoldAtMost] stay with the client that took the lock. It returns [ErrNotHeld]
// if that hold is over.
func (c *Client) Resume(ctx context.Context, name, token string) (*Hold, error) {
	k, err := c.byToken(name, token)
	if err == nil && k == nil {
		k, err = c.resume(ctx, name, token)
	}
	if err != nil {
		return nil, failed("resume", name, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return k.holds()[0], nil
}

// byToken returns this client's own hold with that token, if it has one.
func (c *Client) byToken(name, token string) (*claim, error) {
	if err := join(c.usable(name), checkToken(token)); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if k := c.claims[token]; k != nil && k.holding() && k.spec.Name == name {
		return k, nil
	}
	return nil, nil
}

func (c *Client) resume(ctx context.Context, name, token string) (*claim, error) {
	queue, err := c.inspect(ctx, name)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(queue.Holders, func(e driver.Entry) bool { return e.ID == token })
	if i < 0 || queue.Holders[i].Left == 0 {
		return nil, ErrNotHeld
	}
	spec := queue.Holders[i].Claim
	k := &claim{client: c, spec: spec, terms: terms{mode: spec.Mode, life: spec.Life, fixed: spec.Fixed}}
	k.hold = Hold{claim: k, parent: ctx, mode: spec.Mode}

	// Only a renewal gives a deadline that the store stands by.
	var sent instant
	batch := []driver.Renewal{k.renewal(0, k.granted)}
	err = c.resend(ctx, func() error {
		sent = c.now()
		c.session.Renew(ctx, batch)
		return batch[0].Err
	})
	if errors.Is(err, ErrLost) {
		return nil, ErrNotHeld
	} else if err != nil {
		return nil, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if rival := c.claims[token]; rival != nil && rival.holding() {
		return rival, nil // another goroutine resumed it meanwhile
	}
	if err := k.begin(spec.Fence, sent, batch[0].Until.Sub(c.epoch)); errors.Is(err, errSlow) {
		return nil, ErrNotHeld
	} else if err != nil {
		return nil, err
	}
	c.claims[token] = k
	return k, nil
}
