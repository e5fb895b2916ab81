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

func (s *session) Value(ctx context.Context, k driver.Key) (driver.Value, error) {
	keeper, ok := s.Session.(driver.ValueKeeper)
	if !ok {
		return driver.Value{}, driver.ErrUnsupported
	}
	var v driver.Value
	err := s.link.pass(ctx, Request{Op: Value, Claim: driver.Claim{Name: k.Name}, Send: func(ctx context.Context) (err error) {
		v, err = keeper.Value(ctx, k)
		return err
	}})
	if err != nil {
		return driver.Value{}, err
	}
	return v, nil
}

func (s *session) SetValue(ctx context.Context, w driver.Write) error {
	keeper, ok := s.Session.(driver.ValueKeeper)
	if !ok {
		return driver.ErrUnsupported
	}
	return s.link.pass(ctx, Request{Op: SetValue, Claim: w.Holder, Send: func(ctx context.Context) error { return keeper.SetValue(ctx, w) }})
}

func (s *session) Watch(ctx context.Context, k driver.Key) (w driver.Watch, err error) {
	if watcher, ok := s.Session.(driver.Watcher); ok {
		err = s.link.pass(ctx, Request{Op: Watch, Claim: driver.Claim{Name: k.Name}, Send: func(ctx context.Context) (err error) {
			w, err = watcher.Watch(ctx, k)
			return err
		}})
	}
	return w, err
}
