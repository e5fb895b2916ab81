package quorumstore

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/quorum"
	"github.com/batonlock/baton/internal/release"
	"github.com/batonlock/baton/internal/resend"
)

const (
	// slowAfter is how long a server may owe an answer before it is left out.
	slowAfter = 250 * time.Millisecond
	// recoveryPoll is the pace at which a server that has failed is tried.
	recoveryPoll = 200 * time.Millisecond
	// maxBacklog bounds the releases kept for a server that is down. The first
	// are kept, since those are the claims that it can have.
	maxBacklog = 1024
	// undoPendingFor is far longer than a request can be on its way.
	undoPendingFor = 15 * time.Minute
)

// A member is one server, as one session knows it.
type member struct {
	quorum.Voter
	addr string
	open context.Context
	// backlog has the releases that the server missed.
	backlog *release.Retrier

	mu          sync.Mutex
	lastCalls   map[string]chan struct{} // by claim id: closed when its last call ends
	inFlight    int
	answeredAt  time.Time     // of its last answer, or when it last began to owe one
	took        time.Duration // for that answer
	down        bool          // recover is running
	failedAt    time.Time
	pausedUntil time.Time            // until when it grants nothing
	undoPending map[string]time.Time // by claim id: an undo may still be on its way
}

// enqueue runs call on another goroutine, once the earlier calls for the claim have
// ended, so that a release never overtakes its acquire.
func (m *member) enqueue(id string, call func()) {
	done := make(chan struct{})
	m.mu.Lock()
	earlier := m.lastCalls[id]
	m.lastCalls[id] = done
	m.mu.Unlock()
	go func() {
		if earlier != nil {
			<-earlier
		}
		call()
		m.mu.Lock()
		if m.lastCalls[id] == done {
			delete(m.lastCalls, id)
		}
		m.mu.Unlock()
		close(done)
	}()
}

// do makes a request, and learns the server's health from it.
func (m *member) do(request func() error) error {
	sent := time.Now()
	m.mu.Lock()
	if m.inFlight++; m.inFlight == 1 {
		m.answeredAt = sent
	}
	m.mu.Unlock()

	err := request()

	m.mu.Lock()
	defer m.mu.Unlock()
	m.inFlight--
	if now := time.Now(); errors.Is(err, driver.ErrUnavailable) {
		m.failedAt = now
		m.markDown()
	} else {
		m.answeredAt, m.took = now, now.Sub(sent)
	}
	return err
}

func (m *member) markDown() {
	if !m.down {
		m.down = true
		go m.recover()
	}
}

// recover polls a server that is down, until it answers.
func (m *member) recover() {
	for {
		if _, err := m.Inspect(m.open, "baton"); !errors.Is(err, driver.ErrUnavailable) {
			break
		}
		if !resend.Sleep(m.open, recoveryPoll) {
			return
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.down, m.answeredAt = false, time.Now()
}

// releaseIfUp spares a server that is down the backlog's requests.
func (m *member) releaseIfUp(ctx context.Context, c driver.Claim, how driver.Leave) error {
	if up, _ := m.responsive(); !up {
		return driver.ErrNotSent
	}
	return m.Release(ctx, c, how)
}

// responsive reports whether the server is worth asking, and how long it took last.
func (m *member) responsive() (ok bool, took time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.inFlight > 0 && time.Since(m.answeredAt) > slowAfter {
		m.markDown()
	}
	return !m.down, m.took
}

func (m *member) granting() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.pausedUntil.IsZero() || time.Now().After(m.pausedUntil)
}

var errUndoPending = errors.New("an earlier attempt could not be undone there")

func (m *member) acquire(c driver.Claim, queue bool) (status driver.Status, err error) {
	if m.hasUndoPending(c.ID) {
		return status, errUndoPending
	}
	err = m.do(func() (err error) {
		status, err = m.Vote(context.Background(), c, queue)
		return err
	})
	pause := status.Pause
	if errors.Is(err, driver.ErrUnsafe) {
		pause = driver.DefaultLease
	}
	if pause > 0 {
		m.mu.Lock()
		m.pausedUntil = time.Now().Add(pause)
		m.mu.Unlock()
	}
	return status, err
}

// release takes the claim off the server now, or else once that is back.
func (m *member) release(c driver.Claim, how driver.Leave) error {
	m.mu.Lock()
	// A request that failed lately may still arrive.
	how.Unsure = how.Unsure || time.Since(m.failedAt) < driver.DefaultLease
	m.mu.Unlock()
	err := m.do(func() error { return m.Release(context.Background(), c, how) })
	if errors.Is(err, driver.ErrUnavailable) {
		m.releaseLater(c, how)
	}
	return err
}

func (m *member) releaseLater(c driver.Claim, how driver.Leave) {
	how.Unsure = true
	m.mu.Lock()
	m.markDown()
	m.mu.Unlock()
	if m.backlog.Len() < maxBacklog {
		m.backlog.Add(c, how, release.Never) // an extension may have made the claim last any time
	}
}

// undo takes back an attempt of a claim that may try again.
func (m *member) undo(c driver.Claim) {
	err := m.do(func() error { return m.Release(context.Background(), c, driver.Leave{Unused: true}) })
	if errors.Is(err, driver.ErrUnavailable) {
		m.undoLater(c)
	}
}

// undoLater takes an attempt back whenever the server can be reached. That would also
// take back a later attempt, so the claim never counts on this server again.
func (m *member) undoLater(c driver.Claim) {
	m.releaseLater(c, driver.Leave{Unused: true})
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.undoPending, func(_ string, at time.Time) bool { return time.Since(at) > undoPendingFor })
	m.undoPending[c.ID] = time.Now()
}

func (m *member) hasUndoPending(id string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, spoiled := m.undoPending[id]
	return spoiled
}

// settled reports whether no undo can reach the claim any more. It waits for the
// claim's earlier calls until ctx ends.
func (m *member) settled(ctx context.Context, id string) bool {
	m.mu.Lock()
	earlier := m.lastCalls[id]
	m.mu.Unlock()
	if earlier != nil {
		select {
		case <-earlier:
		case <-ctx.Done():
			return false
		}
	}
	return !m.hasUndoPending(id)
}

func (m *member) setFence(c driver.Claim) error {
	return m.do(func() error { return m.SetFence(context.Background(), c) })
}

func (m *member) owesAnswers() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !m.down && len(m.lastCalls) > 0
}
