package testenv

import (
	"bytes"
	"context"
	"slices"
	"sync"
)

// Match selects a request by its bytes: one whole command in RESP, what one read returned in other protocols. It runs
// under the proxy's lock, so it may keep state but must not call the proxy.
type Match func(request []byte) bool

// Containing matches a request that contains every one of parts. go-redis sends command names in lower case.
func Containing(parts ...string) Match {
	return func(request []byte) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return !bytes.Contains(request, []byte(part)) })
	}
}

type faultKind int

const (
	dropReply faultKind = iota
	swallowReply
	duplicateRequest
	holdRequest
)

// Fault is a one-shot fault on the next request that matches. Load scripts before arming one, or it may be spent on
// an EVALSHA that the server answers with NOSCRIPT.
type Fault struct {
	t        T
	kind     faultKind
	match    Match
	matched  chan struct{}
	answered chan struct{} // closed once reply is set
	reply    []byte
	released chan struct{}
	release  func()
}

// DropReply lets the server run the request, then resets the connection in place of the reply.
func (p *Proxy) DropReply(m Match) *Fault { return p.arm(dropReply, m) }

// SwallowReply lets the server run the request, then leaves the connection open but silent for good.
func (p *Proxy) SwallowReply(m Match) *Fault { return p.arm(swallowReply, m) }

// DuplicateRequest sends a RESP request twice. The client gets only the second reply, as if it had resent.
func (p *Proxy) DuplicateRequest(m Match) *Fault { return p.arm(duplicateRequest, m) }

// HoldRequest keeps the request, and what follows on its connection, from the server until [Fault.Deliver].
func (p *Proxy) HoldRequest(m Match) *Fault { return p.arm(holdRequest, m) }

func (p *Proxy) arm(kind faultKind, m Match) *Fault {
	f := &Fault{
		t: p.t, kind: kind, match: m,
		matched: make(chan struct{}), answered: make(chan struct{}), released: make(chan struct{}),
	}
	f.release = sync.OnceFunc(func() { close(f.released) })
	p.update(func() { p.faults = append(p.faults, f) })
	return f
}

// takeFault counts a request and returns the fault that it sets off, if any.
func (p *Proxy) takeFault(request []byte) *Fault {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests++
	i := slices.IndexFunc(p.faults, func(f *Fault) bool { return f.match(request) })
	if i < 0 {
		return nil
	}
	f := p.faults[i]
	p.faults = slices.Delete(p.faults, i, i+1)
	close(f.matched)
	return f
}

// Done is closed when the fault has fired: a held request has been caught, any other has been answered by the server.
func (f *Fault) Done() <-chan struct{} {
	if f.kind == holdRequest {
		return f.matched
	}
	return f.answered
}

// Fired reports whether Done is closed.
func (f *Fault) Fired() bool { return isClosed(f.Done()) }

// Wait waits until the fault has fired, and fails the test if it does not.
func (f *Fault) Wait() {
	f.t.Helper()
	Eventually(f.t, startTimeout, "the fault to fire", f.Fired)
}

// Reply waits for the server's first reply to the request, and returns it.
func (f *Fault) Reply() []byte {
	f.t.Helper()
	Eventually(f.t, startTimeout, "the server to answer the faulted request", func() bool { return isClosed(f.answered) })
	return f.reply
}

// Deliver sends a held request on, even if its client has gone, and returns once the server has answered it.
func (f *Fault) Deliver() {
	f.t.Helper()
	f.release()
	f.Reply()
}

// Cancels returns a context that is cancelled when the fault fires.
func (f *Fault) Cancels(parent context.Context) context.Context {
	ctx, cancel := context.WithCancel(parent)
	go func() {
		defer cancel()
		select {
		case <-f.Done():
		case <-ctx.Done():
		}
	}()
	return ctx
}
