// Package faulty wraps any store, so that tests can count, delay, fail and lose
// the requests of the clients that use it.
package faulty

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
)

// ErrDown is the error of a request that a fault swallowed.
var ErrDown = driver.Unavailable(errors.New("injected fault"))

// An Op is a method of driver.Session.
type Op string

// The methods that faults apply to.
const (
	Acquire   Op = "Acquire"
	Renew     Op = "Renew"
	Release   Op = "Release"
	Downgrade Op = "Downgrade"
	Revoke    Op = "Revoke"
	Inspect   Op = "Inspect"
	Probe     Op = "Probe"
	Pass      Op = "Pass"
	Value     Op = "Value"
	SetValue  Op = "SetValue"
	Watch     Op = "Watch"
)

// A Request is one call on its way to the store.
type Request struct {
	Op    Op
	Claim driver.Claim // the first, if it is a batch
	Leave driver.Leave
	// Status is the answer to an Acquire. Send sets it, and a fault may change it.
	Status *driver.Status
	// Send passes the request to the store, and returns the store's error.
	Send func(context.Context) error
}

// A Fault stands in for the store. The client gets the error that it returns.
type Fault func(context.Context, Request) error

// Refuse fails a request before it reaches the store.
func Refuse(context.Context, Request) error { return ErrDown }

// LoseReply fails a request after the store has run it.
func LoseReply(ctx context.Context, r Request) error {
	_ = r.Send(ctx)
	return ErrDown
}

// Swallow keeps a request from the store, and fails it after the timeout.
func Swallow(timeout time.Duration) Fault {
	return func(ctx context.Context, _ Request) error {
		if err := pause(ctx, timeout); err != nil {
			return err
		}
		return ErrDown
	}
}

// DelayReply holds back the store's answer for d.
func DelayReply(d time.Duration) Fault {
	return func(ctx context.Context, r Request) error {
		answer := r.Send(ctx)
		if err := pause(ctx, d); err != nil {
			return err
		}
		return answer
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// A Store is a link to another store. It is safe for concurrent use.
type Store struct {
	inner driver.Store

	mu       sync.Mutex
	standing Fault
	next     map[Op][]Fault
	calls    map[Op]int
	deaf     bool
	sessions []*session
}

// Wrap returns a healthy link to s.
func Wrap(s driver.Store) *Store {
	return &Store{inner: s, next: map[Op][]Fault{}, calls: map[Op]int{}}
}

// Set applies f to every request from now on. Nil heals the link.
func (s *Store) Set(f Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.standing = f
}

// Once applies f to the next request of that kind that has no such fault yet.
func (s *Store) Once(op Op, f Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next[op] = append(s.next[op], f)
}

// Deafen drops all notifications from the store from now on.
func (s *Store) Deafen() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deaf = true
}

// Sever ends the link for good. To the store, its clients have crashed; to them,
// the store has stopped answering.
func (s *Store) Sever() {
	s.mu.Lock()
	s.standing, s.deaf = Swallow(time.Second), true
	sessions := s.sessions
	s.mu.Unlock()
	for _, session := range sessions {
		_ = session.Close() // the client's own Close reports the error
	}
}

// Calls returns how many requests of that kind the clients have made.
func (s *Store) Calls(op Op) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[op]
}

// Listener returns the first client's listener, for a test to speak for the store.
func (s *Store) Listener() driver.Listener {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sessions[0].client
}

// Open implements driver.Store.
func (s *Store) Open(l driver.Listener) driver.Session {
	inner := s.inner.Open(listener{s, l})
	opened := &session{Session: inner, link: s, client: l, closeOnce: sync.OnceValue(inner.Close)}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions = append(s.sessions, opened)
	if passer, ok := inner.(driver.Passer); ok {
		return passingSession{opened, passer}
	}
	return opened
}

func (s *Store) pass(ctx context.Context, r Request) error {
	s.mu.Lock()
	s.calls[r.Op]++
	fault := s.standing
	if next := s.next[r.Op]; len(next) > 0 {
		fault, s.next[r.Op] = next[0], next[1:]
	}
	s.mu.Unlock()
	if fault == nil {
		return r.Send(ctx)
	}
	return fault(ctx, r)
}

type session struct {
	driver.Session
	link      *Store
	client    driver.Listener
	closeOnce func() error
}

func (s *session) Close() error { return s.closeOnce() }

func (s *session) Acquire(ctx context.Context, c driver.Claim, queue bool) (driver.Status, error) {
	var status driver.Status
	err := s.link.pass(ctx, Request{Op: Acquire, Claim: c, Status: &status, Send: func(ctx context.Context) (err error) {
		status, err = s.Session.Acquire(ctx, c, queue)
		return err
	}})
	if err != nil {
		return driver.Status{}, err
	}
	return status, nil
}

func (s *session) Renew(ctx context.Context, batch []driver.Renewal) {
	err := s.link.pass(ctx, Request{Op: Renew, Claim: batch[0].Claim, Send: func(ctx context.Context) error {
		s.Session.Renew(ctx, batch)
		return nil
	}})
	if err != nil {
		for i := range batch {
			batch[i].Until, batch[i].Err = time.Time{}, err
		}
	}
}

func (s *session) Release(ctx context.Context, c driver.Claim, how driver.Leave) error {
	return s.link.pass(ctx, Request{Op: Release, Claim: c, Leave: how, Send: func(ctx context.Context) error {
		return s.Session.Release(ctx, c, how)
	}})
}

func (s *session) Downgrade(ctx context.Context, c driver.Claim) error {
	return s.link.pass(ctx, Request{Op: Downgrade, Claim: c, Send: func(ctx context.Context) error {
		return s.Session.Downgrade(ctx, c)
	}})
}

func (s *session) Revoke(ctx context.Context, c driver.Claim, now bool) error {
	return s.link.pass(ctx, Request{Op: Revoke, Claim: c, Send: func(ctx context.Context) error {
		return s.Session.Revoke(ctx, c, now)
	}})
}

func (s *session) Inspect(ctx context.Context, name string) (q driver.Queue, err error) {
	err = s.link.pass(ctx, Request{Op: Inspect, Claim: driver.Claim{Name: name}, Send: func(ctx context.Context) (err error) {
		q, err = s.Session.Inspect(ctx, name)
		return err
	}})
	return q, err
}

func (s *session) Probe(ctx context.Context) {
	_ = s.link.pass(ctx, Request{Op: Probe, Send: func(ctx context.Context) error {
		s.Session.Probe(ctx)
		return nil
	}})
}

type listener struct {
	link   *Store
	client driver.Listener
}

func (l listener) hears() bool {
	l.link.mu.Lock()
	defer l.link.mu.Unlock()
	return !l.link.deaf
}

func (l listener) Granted(id string, fence int64, span time.Duration) {
	if l.hears() {
		l.client.Granted(id, fence, span)
	}
}

func (l listener) Check(id string) {
	if l.hears() {
		l.client.Check(id)
	}
}

func (l listener) CheckName(name string) {
	if l.hears() {
		l.client.CheckName(name)
	}
}

func (l listener) CheckAll() {
	if l.hears() {
		l.client.CheckAll()
	}
}
