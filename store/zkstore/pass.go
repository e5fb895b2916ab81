package zkstore

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

var _ driver.Passer = (*session)(nil)

// QueueAll gives each claim a transaction of its own, since the zxid is its fence. It sends
// each as soon as the one before has been written, and ZooKeeper keeps a session's order.
func (s *session) QueueAll(ctx context.Context, batch []driver.Request) {
	var requests sync.WaitGroup
	for i := range batch {
		r := &batch[i]
		written, stop := s.writes.await(r.Claim.ID)
		requests.Go(func() {
			defer stop()
			r.Status, r.Err = s.Acquire(ctx, r.Claim, true)
		})
		<-written
	}
	requests.Wait()
}

// awaitedWrites tells when a request has been written to a socket, which go-zookeeper does not.
type awaitedWrites struct {
	mu   sync.Mutex
	byID map[string]chan struct{}
}

// await returns a channel that is closed when a request has the id in it, or stop is called.
func (w *awaitedWrites) await(id string) (written <-chan struct{}, stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byID == nil {
		w.byID = map[string]chan struct{}{}
	}
	w.byID[id] = make(chan struct{})
	return w.byID[id], func() { w.notice([]byte(id)) }
}

func (w *awaitedWrites) notice(request []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for id, written := range w.byID {
		if bytes.Contains(request, []byte(id)) {
			close(written)
			delete(w.byID, id)
		}
	}
}

// Pass needs no request for a reservation. A waiter's fence is fixed when it joins, and its
// sequence number shows who is right ahead of it.
func (s *session) Pass(ctx context.Context, p driver.Pass) (driver.Reservation, error) {
	if len(p.Done) > 0 {
		if err := s.removeDone(ctx, p); err != nil {
			return driver.Reservation{}, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.Holder.ID == "" {
		return driver.Reservation{}, nil
	}
	k := s.known(p.Holder)
	if k == nil || k.ending || !k.held {
		return driver.Reservation{}, errGone
	}
	return k.reserve(p.Next), nil
}

// reserve needs session.mu.
func (k *claim) reserve(next []driver.Claim) (r driver.Reservation) {
	l, last, now := k.list, k, time.Now()
	r.Until, l.asked = now.Add(driver.WaiterLife), now
	for i, w := range l.placed[l.index(k)+1:] {
		// Only live waiters get fences, with no other node between them, and in rising order.
		if i == len(next) || w.spec.ID != next[i].ID || w.predecessorSeq != last.node.seq || w.nodeFence <= last.nodeFence || w.ending || w.conn.ended() {
			break
		}
		w.reservedUntil = now.Add(driver.WaiterLife)
		r.Fences, r.Until, last = append(r.Fences, w.nodeFence), times.Earlier(r.Until, w.conn.validUntil()), w
	}
	// The last listing is the one by which the turn began.
	_, own := last.neighbours()
	behind := slices.IndexFunc(l.listed, func(n node) bool { return n.seq > last.node.seq })
	// Another client may be next if there is a gap before this one's next claim, or a node behind its last.
	r.Rivals = own != nil && own.predecessorSeq != last.node.seq || own == nil && behind >= 0
	return r
}

// removeDone deletes the nodes of those that are done, and makes a holder of p.Holder.
func (s *session) removeDone(ctx context.Context, p driver.Pass) error {
	remaining, err := call(ctx, s, s.limits.claims, func() ([]driver.Claim, error) { return s.passAtOnce(p) })
	if err != nil || remaining == nil {
		return err
	}
	// Some node is not as this session left it.
	for _, c := range remaining {
		if err := s.Release(ctx, c, driver.Leave{}); err != nil && !errors.Is(err, driver.ErrNotHeld) && !errors.Is(err, driver.ErrLost) {
			return err
		}
	}
	s.mu.Lock()
	queued := s.known(p.Holder) != nil
	s.mu.Unlock()
	if queued {
		_, err = call(ctx, s, s.limits.claims, func() (driver.Status, error) {
			k, done := s.lockClaim(p.Holder)
			defer done()
			if k == nil {
				return driver.Status{}, errGone
			}
			return retryRaces(func() (driver.Status, error) { return s.confirm(k) })
		})
	}
	return err
}

// passAtOnce is removeDone in one transaction. If that cannot be, it returns p.Done. Calls for
// one turn lock their claims in the order in which they were done, so they cannot deadlock.
func (s *session) passAtOnce(p driver.Pass) (remaining []driver.Claim, err error) {
	var claims []*claim
	s.mu.Lock()
	for _, c := range p.Done {
		claims = append(claims, s.known(c))
	}
	holder := s.known(p.Holder)
	s.mu.Unlock()
	if slices.Contains(claims, nil) || holder == nil && p.Holder.ID != "" {
		return p.Done, nil
	}

	var ch change
	var c *conn
	for _, k := range slices.DeleteFunc(append(slices.Clone(claims), holder), func(k *claim) bool { return k == nil }) {
		k.busy.Lock()
		defer k.busy.Unlock()
		switch {
		case k != holder && k.node.name == "" && !k.timed && !k.unsure:
			continue // it has just been removed
		case k.node.name == "" || c != nil && k.conn != c || k.conn.ended():
			return p.Done, nil
		case k == holder:
			ch.check(k.path(), 0)
		default:
			ch.delete(k.path(), 0)
		}
		c = k.conn
	}
	if c == nil {
		return nil, nil
	}
	sent, err := c.commitWhenConnected(ch)
	if raced(err) {
		return p.Done, nil
	} else if err != nil {
		return nil, err
	}
	if holder != nil {
		holder.unwatch()
		_, err = s.extend(holder, sent, holder.spec.Life)
		s.mu.Lock()
		holder.following = false
		s.mu.Unlock()
	}
	for _, k := range claims {
		s.forget(k)
	}
	return nil, err
}
