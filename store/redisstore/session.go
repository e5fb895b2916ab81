package redisstore

import (
	"context"
	"crypto/rand"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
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

// spareOps has operations for reuse, which spares a busy client much of its
// garbage. One that failed may still be in flight, and is not put back.
var spareOps = sync.Pool{New: func() any { return new(op) }}

func (s *session) newOp(k kind, c *driver.Claim) *op {
	o := spareOps.Get().(*op)
	b := s.keys.appendLock(o.text[:0], c.Name)
	*o = op{kind: k, lock: b, tag: s.keys.tag(b)}
	b = s.layout.appendHelper(b, s.keys, o.tag, c)
	o.helper = b[len(o.lock):]
	b = s.layout.appendCounter(b, s.keys, c.Name)
	o.counter = b[len(o.lock)+len(o.helper):]
	keys := len(b)
	b = appendRecord(b, c, s.id)
	if !k.acquires() {
		b = appendFence(b, c.Fence)
	}
	o.record, o.text = b[keys:], b
	return o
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

func (s *session) newAcquire(c *driver.Claim, queue bool) *op {
	plain := c.Mode == driver.Exclusive && c.MinHold == 0
	o := s.newOp(pick(plain, pick(queue, wait, try), pick(queue, waitAny, tryAny)), c)
	o.life = millis(c.Life)
	return o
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
		status.Recheck = min(status.Recheck, duration(left+1)) // expiry sends no message
	}
	return status
}

func (s *session) Renew(ctx context.Context, batch []driver.Renewal) {
	ops := make([]*op, len(batch))
	for i := range batch {
		r := &batch[i]
		o := s.newOp(renew, &r.Claim)
		o.life = millis(r.For)
		o.terms = strconv.FormatInt(o.life, 10) + " " + strconv.FormatInt(millis(r.Left), 10)
		ops[i] = o
	}
	var results []result
	if !isExtension(batch) {
		results = s.doAll(ctx, ops, time.Now())
	} else if err := s.do(ctx, ops[0]); err != nil {
		results = []result{{err: err}}
	} else {
		results = []result{ops[0].result}
	}
	for i, res := range results {
		r := &batch[i]
		r.Until, r.Err = res.sent.Add(r.For), res.failure()
		if res.code == "left" {
			// Redis counts in whole milliseconds.
			r.Until = res.sent.Add(max(r.For, duration(res.rest.int(0)-2)))
		}
	}
}

// isExtension reports whether the batch asks for more than a hold needs to go on.
// That can wait for the calls in flight, and share the next.
func isExtension(batch []driver.Renewal) bool {
	return len(batch) == 1 && batch[0].For > 0 && (batch[0].Claim.Fixed || batch[0].For > batch[0].Claim.Life)
}

func (s *session) Release(ctx context.Context, c driver.Claim, how driver.Leave) error {
	return s.apply(ctx, releaseKind(how), &c)
}

func releaseKind(how driver.Leave) kind {
	return pick(how.Unused, pick(how.Unsure, abandonUnsure, abandon), pick(how.Unsure, releaseUnsure, release))
}

func (s *session) Downgrade(ctx context.Context, c driver.Claim) error {
	return s.apply(ctx, downgrade, &c)
}

func (s *session) Revoke(ctx context.Context, c driver.Claim, now bool) error {
	return s.apply(ctx, pick(now, revokeNow, revoke), &c)
}

// Probe runs the guard on each node in use. If one has restarted, the holders
// hear of it in time to put their claims back.
func (s *session) Probe(ctx context.Context) {
	s.listen()
	for _, tag := range s.tagsInUse() {
		go s.doAll(ctx, []*op{{kind: probe, tag: tag, lock: []byte(s.keys.state(tag))}}, time.Now())
	}
}

func pick(first bool, a, b kind) kind {
	if first {
		return a
	}
	return b
}
