package quorumstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
)

// stragglerWait is how long a decision waits for a server that is about as fast as
// the others. A claim that every server has is the cheapest to keep.
const stragglerWait = 2 * time.Millisecond

// A vote is one server's answer. It can be read once poll has returned it as
// heard, or by a later call for the same claim and server.
type vote[T any] struct {
	*member
	value T
	err   error
}

type votes[T any] []*vote[T]

func (vs votes[T]) count(match func(*vote[T]) bool) (n int) {
	for _, v := range vs {
		if match(v) {
			n++
		}
	}
	return n
}

func (vs votes[T]) errors(target error) int {
	return vs.count(func(v *vote[T]) bool { return errors.Is(v.err, target) })
}

func (vs votes[T]) answered() int { return len(vs) - vs.errors(driver.ErrUnavailable) }

func (s *session) responsive() (some []*member) {
	for _, m := range s.members {
		if ok, _ := m.responsive(); ok {
			some = append(some, m)
		}
	}
	return some
}

// reachable returns the servers to ask: the responsive ones, if those are a
// majority.
func (s *session) reachable() []*member {
	if some := s.responsive(); len(some) >= s.majority {
		return some
	}
	return s.members
}

// poll asks the servers at once. It returns when those that it has heard decide
// the matter, when a majority has answered and the rest are slow, or when ctx
// ends. The other requests go on. Those with an id keep their order.
func poll[T any](ctx context.Context, s *session, members []*member, id string,
	ask func(*member) (T, error), decided func(heard votes[T]) bool,
) (all, heard votes[T]) {
	start, answers := time.Now(), make(chan *vote[T], len(members))
	for _, m := range members {
		v := &vote[T]{member: m}
		all = append(all, v)
		call := func() {
			v.value, v.err = ask(m)
			answers <- v
		}
		if id == "" {
			go call()
		} else {
			m.enqueue(id, call)
		}
	}

	var patience <-chan time.Time
	for settled := false; len(heard) < len(all); {
		select {
		case v := <-answers:
			heard = append(heard, v)
		case <-patience:
			return all, heard
		case <-ctx.Done():
			return all, heard
		}
		switch elapsed := time.Since(start); {
		case settled || len(heard) == len(all):
		case decided(heard):
			if !slices.ContainsFunc(all, func(v *vote[T]) bool {
				ok, took := v.responsive()
				return !slices.Contains(heard, v) && ok && took < elapsed+stragglerWait
			}) {
				return all, heard
			}
			settled, patience = true, time.After(stragglerWait)
		case patience == nil && heard.answered() >= min(s.majority, len(members)):
			// The one that decides may need a connection and the script first.
			patience = time.After(max(slowAfter, 3*elapsed))
		}
	}
	return all, heard
}

// noMajority is the error when too few servers could do what was asked.
func noMajority[T any](ctx context.Context, s *session, heard votes[T]) error {
	cause := "no answer"
	for _, v := range heard {
		if v.err != nil {
			cause = fmt.Sprintf("%s: %v", v.addr, v.err)
		}
	}
	if heard.errors(driver.ErrUnsafe) > s.maxFailures() {
		i := slices.IndexFunc(heard, func(v *vote[T]) bool { return errors.Is(v.err, driver.ErrUnsafe) })
		return fmt.Errorf("%s: %w", heard[i].addr, heard[i].err)
	}
	if err := ctx.Err(); err != nil {
		return driver.Unavailable(err)
	}
	return fmt.Errorf("%w: no majority of the %d servers (%s)", driver.ErrUnavailable, len(s.members), cause)
}
