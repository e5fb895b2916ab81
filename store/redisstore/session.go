package redisstore

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// briskPoll is a waiter's pace where no message will wake it.
const briskPoll = 20 * time.Millisecond

// A session is one baton.Client's use of the store.
type session struct {
	*Store
	id       string
	rdb      redis.UniversalClient
	listener driver.Listener

	open       context.Context // ends at Close
	shut       context.CancelFunc
	disconnect func() error

	router
	subscriber *subscriber
	channel    string
}

// Open implements driver.Store.
func (s *Store) Open(l driver.Listener) driver.Session {
	se := &session{Store: s, id: rand.Text()[:sessionLen], listener: l}
	se.rdb, se.disconnect = s.connect()
	se.open, se.shut = context.WithCancel(context.Background())
	se.subscriber, se.channel = newSubscriber(se.open, se.rdb, false), s.keys.channels()+se.id
	if rdb, ok := se.rdb.(*redis.Client); ok {
		se.only = newNode(se, rdb)
	}
	return se
}

func (s *session) Close() error {
	s.shut()
	return s.disconnect()
}

// apply runs an operation that has no result but its error.
func (s *session) apply(ctx context.Context, k kind, c *driver.Claim) error {
	if err := s.layout.admit(s.keys, c); err != nil {
		return err
	}
	o := s.newOp(k, c)
	err := s.do(ctx, o)
	if err == nil {
		spareOps.Put(o)
	}
	return err
}

func (s *session) Acquire(ctx context.Context, c driver.Claim, queue bool) (driver.Status, error) {
	if err := s.layout.admit(s.keys, &c); err != nil {
		return driver.Status{}, err
	}
	o := s.newAcquire(&c, queue)
	if err := s.do(ctx, o); err != nil {
		return driver.Status{}, err
	}
	defer spareOps.Put(o)
	return s.status(ctx, &c, o, queue)
}

// status reads the result of an acquire.
func (s *session) status(ctx context.Context, c *driver.Claim, o *op, queue bool) (driver.Status, error) {
	switch o.code {
	case "":
		return driver.Status{Grant: driver.Grant{Fence: o.call.fence, Until: o.sent.Add(c.Life)}}, nil
	case "held":
		return driver.Status{Grant: driver.Grant{Fence: o.rest.int(0), Until: o.sent.Add(c.Life)}}, nil
	case "limit":
		return driver.Status{}, driver.LimitMismatch(c.Limit, int(o.rest.int(0)))
	}
	if err := o.call.unsafe(); err != nil {
		return driver.Status{}, err
	}
	return refusal(c.Name, o, queue && s.layout.await(ctx, s, c.Name, o.code == "foreign")), nil
}

// refusal reads the result of an acquire that must wait.
func refusal(name string, o *op, willBeWoken bool) driver.Status {
	status := driver.Status{Ticket: o.rest.int(0), Recheck: driver.Heartbeat}
	left := o.rest.int(1)
	if o.code == "foreign" {
		status.Holders = foreignHolder(name, left)
	} else {
		status.Holders, _ = parseHolders(name, o.rest.text(3), o.rest.int(2), left)
	}
	switch {
	case len(status.Holders) == 0 && o.call.pause > 0:
		status.Pause, status.PauseReason = o.call.pause, pauseReasons[o.call.gate]
		status.Recheck = min(status.Recheck, status.Pause)
	case !willBeWoken:
		status.Recheck = briskPoll
	}
	if left >= 0 {
		status.Recheck = min(status.Recheck, times.OfMillis(left+1)) // expiry sends no message
	}
	return status
}

func (s *session) Release(ctx context.Context, c driver.Claim, how driver.Leave) error {
	return s.apply(ctx, releaseKind(how), &c)
}

func (s *session) Downgrade(ctx context.Context, c driver.Claim) error {
	return s.apply(ctx, downgrade, &c)
}

func (s *session) Revoke(ctx context.Context, c driver.Claim, now bool) error {
	return s.apply(ctx, pick(now, revokeNow, revoke), &c)
}
