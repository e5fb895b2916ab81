package quorumstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
)

type renewals = votes[[]driver.Renewal]

var errMinority = fmt.Errorf("%w: a majority of the servers no longer has it", driver.ErrLost)

func (s *session) Renew(ctx context.Context, batch []driver.Renewal) {
	asked := slices.Clone(batch)
	_, heard := poll(ctx, s, s.reachable(), "", func(m *member) ([]driver.Renewal, error) {
		return m.renew(asked)
	}, func(heard renewals) bool {
		for i := range asked {
			if _, err := s.tally(heard, i); errors.Is(err, errUndecided) {
				return false
			}
		}
		return true
	})

	unsafe := s.checkDistinct()
	for i := range batch {
		r := &batch[i]
		if r.Err = unsafe; unsafe != nil {
			continue
		}
		if r.Until, r.Err = s.tally(heard, i); !errors.Is(r.Err, driver.ErrLost) {
			s.repair(heard, i)
		}
		if errors.Is(r.Err, errUndecided) {
			r.Err = noMajority(ctx, s, heard)
		}
	}
}

// renew renews a copy of the batch. A claim that an undo may yet take off this
// server gets no vote from it.
func (m *member) renew(batch []driver.Renewal) ([]driver.Renewal, error) {
	ctx, cancel := context.WithTimeout(m.open, slowAfter)
	defer cancel()
	var unsettled []int
	for i := range batch {
		if !m.settled(ctx, batch[i].Claim.ID) {
			unsettled = append(unsettled, i)
		}
	}
	own := slices.Clone(batch)
	err := m.do(func() error {
		m.Renew(context.Background(), own)
		if errors.Is(own[0].Err, driver.ErrLost) {
			return nil
		}
		return own[0].Err
	})
	for _, i := range unsettled {
		if own[i].Err == nil {
			own[i].Err = errUndoPending
		}
	}
	return own, err
}

var errUndecided = errors.New("undecided")

// tally returns the result of the batch's i-th renewal.
func (s *session) tally(heard renewals, i int) (time.Time, error) {
	var deadlines []time.Time
	lost := 0
	for _, v := range heard {
		switch r := &v.value[i]; {
		case r.Err == nil:
			deadlines = append(deadlines, r.Until)
		case errors.Is(r.Err, driver.ErrRevoked):
			return time.Time{}, r.Err
		case errors.Is(r.Err, driver.ErrLost):
			lost++
		}
	}
	switch {
	case len(deadlines) >= s.majority:
		return s.agreed(deadlines), nil
	case lost > s.maxFailures():
		return time.Time{}, errMinority
	}
	return time.Time{}, errUndecided
}

// repair puts a hold on the servers that lack it. One that was granted by a bare
// majority would otherwise end with the first of them to fail.
func (s *session) repair(heard renewals, i int) {
	kept := slices.IndexFunc(heard, func(v *vote[[]driver.Renewal]) bool { return v.value[i].Err == nil })
	if kept < 0 {
		return
	}
	r := heard[kept].value[i]
	for _, v := range heard {
		if !errors.Is(v.value[i].Err, driver.ErrLost) {
			continue
		}
		v.enqueue(r.Claim.ID, func() {
			c := r.Claim
			if c.Fixed {
				c.Life = time.Until(r.Until)
			}
			if c.Life <= 0 {
				return
			}
			if status, err := v.acquire(c, false); err == nil && status.Fence != 0 {
				_ = v.setFence(c) // a majority has it already
			}
		})
	}
}
