package faulty

import (
	"context"

	"github.com/batonlock/baton/driver"
)

// A passingSession is a session of a store that has turns.
type passingSession struct {
	*session
	passer driver.Passer
}

// QueueAll makes an Acquire of each claim, so that each can fail by itself.
func (s passingSession) QueueAll(ctx context.Context, batch []driver.Request) {
	var failure error // which the rest would only wait for again
	for i := range batch {
		if r := &batch[i]; failure != nil {
			r.Err = failure
		} else {
			r.Status, r.Err = s.Acquire(ctx, r.Claim, true)
			failure = r.Err
		}
	}
}

func (s passingSession) Pass(ctx context.Context, p driver.Pass) (driver.Reservation, error) {
	var reservation driver.Reservation
	claim := p.Holder
	claim.Name = p.Name
	err := s.link.pass(ctx, Request{Op: Pass, Claim: claim, Send: func(ctx context.Context) (err error) {
		reservation, err = s.passer.Pass(ctx, p)
		return err
	}})
	if err != nil {
		return driver.Reservation{}, err
	}
	return reservation, nil
}
