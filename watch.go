package baton

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/resend"
	"github.com/batonlock/baton/internal/watch"
)

// Watch yields the state of the lock now, and then whenever its holders change, also by
// expiry. It may skip a holder that came and went quickly. A store that is down from the
// start gives an error, and a later outage is sat out. An error is the last thing it yields,
// such as that of ctx.
func (c *Client) Watch(ctx context.Context, name string) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		var last *Info
		err := c.usable(name)
		if err == nil {
			err = c.follow(ctx, driver.Key{Name: name}, func(r watch.Reading) bool {
				info := infoOf(r.Queue)
				if last != nil && sameHolders(last.Holders, info.Holders) {
					return true
				}
				last = new(infoOf(r.Queue))
				return yield(info, nil)
			})
		}
		if err != nil {
			yield(Info{}, failed("watch", name, err))
		}
	}
}

func sameHolders(a, b []Claim) bool {
	return slices.EqualFunc(a, b, func(a, b Claim) bool {
		a.Age, a.Left = b.Age, b.Left
		return a == b
	})
}

// follow passes on the key's readings until more returns false.
func (c *Client) follow(ctx context.Context, k driver.Key, more func(watch.Reading) bool) error {
	follower := c.watches.Follow(k, true)
	defer follower.Stop()
	for answered := false; ; {
		switch r, ok := follower.Next(ctx, nil); {
		case !ok:
			if !answered && ctx.Err() != nil {
				return resend.Explain(ctx, resend.ErrInterrupted)
			}
			return cmp.Or(ctx.Err(), ErrClosed)
		case r.Err == nil:
			if answered = true; !more(r) {
				return nil
			}
		case !answered || !resend.IsOutage(r.Err):
			return r.Err
		}
	}
}

func (c *Client) readKey(ctx context.Context, k driver.Key) (r watch.Reading) {
	if k.Kind == "" {
		r.Queue, r.Err = c.inspect(ctx, k.Name)
	} else {
		r.Value, r.Err = c.read(ctx, k)
	}
	return r
}
