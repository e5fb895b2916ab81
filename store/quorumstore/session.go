package quorumstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/quorum"
	"github.com/batonlock/baton/internal/release"
)

type session struct {
	members  []*member
	majority int
	shut     context.CancelFunc

	mu      sync.Mutex
	waiters map[string]*waiter // by claim id
	waiting map[string]int     // how many of them each name has
}

// Open implements driver.Store.
func (s *Store) Open(l driver.Listener) driver.Session {
	open, shut := context.WithCancel(context.Background())
	se := &session{majority: len(s.servers)/2 + 1, shut: shut, waiters: map[string]*waiter{}, waiting: map[string]int{}}
	for _, server := range s.servers {
		m := &member{
			Voter: server.store.Open(checkOnlyListener{l}).(quorum.Voter), addr: server.addr, open: open,
			lastCalls: map[string]chan struct{}{}, undoPending: map[string]time.Time{},
		}
		m.backlog = release.New(m.releaseIfUp)
		se.members = append(se.members, m)
	}
	return se
}

// checkOnlyListener turns one server's grant into a Check, since only a majority can grant.
type checkOnlyListener struct{ driver.Listener }

func (a checkOnlyListener) Granted(id string, _ int64, _ time.Duration) { a.Check(id) }

// maxFailures is how many servers a claim can do without.
func (s *session) maxFailures() int { return len(s.members) - s.majority }

var errOnlyExclusive = fmt.Errorf("%w: a quorum has exclusive locks only", driver.ErrUnsupported)

func (s *session) Downgrade(context.Context, driver.Claim) error { return errOnlyExclusive }

func succeeded[T any](v *vote[T]) bool { return v.err == nil }

func (s *session) Release(ctx context.Context, c driver.Claim, how driver.Leave) error {
	s.stopWaiting(c)
	members := s.reachable()
	for _, m := range s.members {
		if !slices.Contains(members, m) {
			m.releaseLater(c, how)
		}
	}
	_, heard := poll(ctx, s, members, c.ID,
		func(m *member) (struct{}, error) { return struct{}{}, m.release(c, how) },
		func(heard votes[struct{}]) bool {
			return heard.count(succeeded) >= s.majority || heard.errors(driver.ErrNotHeld) >= s.majority
		})
	switch {
	case heard.answered() < s.majority:
		return noMajority(ctx, s, heard)
	case heard.errors(driver.ErrRevoked) > 0:
		return driver.ErrRevoked
	case heard.errors(driver.ErrNotHeld) > s.maxFailures():
		return driver.ErrNotHeld
	}
	return nil
}

func (s *session) Revoke(ctx context.Context, c driver.Claim, now bool) error {
	done := func(heard votes[struct{}]) bool { return heard.count(succeeded) >= s.majority }
	_, heard := poll(ctx, s, s.reachable(), c.ID, func(m *member) (struct{}, error) {
		return struct{}{}, m.do(func() error { return m.Revoke(context.Background(), c, now) })
	}, done)
	if !done(heard) {
		return noMajority(ctx, s, heard)
	}
	return nil
}

func (s *session) Probe(ctx context.Context) {
	for _, m := range s.members {
		m.Probe(ctx)
	}
}

// Close lets the requests that a majority did not wait for reach their servers.
func (s *session) Close() (err error) {
	for _, m := range s.members {
		for end := time.Now().Add(slowAfter); m.owesAnswers() && time.Now().Before(end); {
			time.Sleep(time.Millisecond)
		}
	}
	s.shut()
	for _, m := range s.members {
		m.backlog.Close(m.open)
		err = errors.Join(err, m.Close())
	}
	return err
}

// checkDistinct refuses a server that is listed under two addresses, since it
// would vote twice.
func (s *session) checkDistinct() error {
	for i, m := range s.members {
		for _, other := range s.members[:i] {
			if id := m.Server(); id != "" && id == other.Server() {
				return fmt.Errorf("%w: %s and %s are the same server: list it once", driver.ErrUnsafe, other.addr, m.addr)
			}
		}
	}
	return nil
}
