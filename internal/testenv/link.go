package testenv

import (
	"bufio"
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// link is one client's connection through a Proxy. Each direction has a reader, which applies faults, and a writer,
// which applies the network's conditions.
type link struct {
	proxy  *Proxy
	client *net.TCPConn
	source string

	resp       atomic.Bool // the connection speaks RESP now
	subscribed atomic.Bool

	// Guarded by proxy.mu.
	server     net.Conn
	wasReset   bool
	silenced   bool
	holding    bool
	lastPacket time.Time
	jitter     time.Duration // of that packet
	expected   []expectation // one for each reply that the server owes, oldest first
}

// expectation says what to do with a reply.
type expectation struct {
	fault        *Fault
	replacement  []byte
	subscription bool
}

type packet struct {
	data []byte
	due  time.Time
	held *Fault
}

func newLink(p *Proxy, client *net.TCPConn) *link {
	return &link{proxy: p, client: client, source: client.RemoteAddr().(*net.TCPAddr).IP.String()}
}

// reset requires proxy.mu. A held request is already "in the network", so it survives.
func (l *link) reset() {
	_ = l.client.SetLinger(0)
	l.client.Close()
	if !l.holding {
		l.wasReset = true
		if l.server != nil {
			l.server.Close()
		}
	}
}

func (l *link) run() {
	defer l.client.Close()
	if !l.awaitPath() {
		return
	}
	server, err := l.proxy.dialTarget()
	if err != nil {
		l.proxy.update(l.reset)
		return
	}
	defer server.Close()
	defer context.AfterFunc(l.proxy.ctx, func() { server.Close() })()
	l.proxy.update(func() { l.server = server })

	const inFlight = 1024
	requests, replies := make(chan packet, inFlight), make(chan packet, inFlight)
	var pumps sync.WaitGroup
	pumps.Go(func() { l.readRequests(requests) })
	pumps.Go(func() { l.readReplies(server, replies) })
	pumps.Go(func() {
		l.write(server, requests)
		// A half close lets the server answer what it has been sent.
		_ = server.(*net.TCPConn).CloseWrite()
	})
	l.write(l.client, replies)
	l.client.Close()
	pumps.Wait()
}

func (l *link) readRequests(out chan<- packet) {
	defer close(out)
	r := bufio.NewReaderSize(l.client, 32<<10)
	for first := true; ; first = false {
		start, err := r.Peek(1)
		if err != nil {
			return
		}
		if first {
			l.resp.Store(start[0] == '*')
		}
		request, err := readFrame(r, l.resp.Load())
		if err != nil {
			return
		}
		out <- l.applyToRequest(request)
	}
}

func (l *link) applyToRequest(request []byte) packet {
	p, fault, command := l.proxy, l.proxy.takeFault(request), ""
	if l.resp.Load() {
		command = firstWord(request)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	pkt := packet{data: request, due: l.dueLocked()}
	if p.rewrite != nil {
		pkt.data = p.rewrite(request)
	}
	expect := expectation{fault: fault}
	switch {
	case command == "psync" || command == "sync":
		l.resp.Store(false) // a snapshot follows, which is not RESP
	case isSubscribe(command) && p.refuseSubscribe:
		// The server answers a stand-in, which keeps the error in its place among the replies.
		pkt.data = []byte("*1\r\n$4\r\nPING\r\n")
		expect.replacement = []byte("-ERR unknown command '" + command + "'\r\n")
	case changesSubscription(command):
		l.subscribed.Store(true)
		expect.subscription = true
	}
	if l.resp.Load() || fault != nil {
		l.expected = append(l.expected, expect)
	}
	if fault != nil && fault.kind == duplicateRequest {
		pkt.data = append(pkt.data, pkt.data...)
		expect.fault = nil
		l.expected = append(l.expected, expect)
	}
	if fault != nil && fault.kind == holdRequest {
		pkt.held, l.holding = fault, true
	}
	return pkt
}

func (l *link) readReplies(server net.Conn, out chan<- packet) {
	defer close(out)
	r := bufio.NewReaderSize(server, 32<<10)
	for silent := false; ; {
		if _, err := r.Peek(1); err != nil {
			return
		}
		reply, err := readFrame(r, l.resp.Load())
		if err != nil {
			return
		}
		pkt, fault := l.applyToReply(reply)
		if fault != nil {
			fault.reply = reply
			close(fault.answered)
			switch fault.kind {
			case dropReply:
				l.proxy.update(l.reset)
				return
			case swallowReply:
				silent = true
			case duplicateRequest:
				continue
			}
		}
		if !silent {
			out <- pkt
		}
	}
}

func (l *link) applyToReply(reply []byte) (packet, *Fault) {
	push, kind := l.resp.Load() && reply[0] == '>', ""
	if push || l.subscribed.Load() {
		kind = firstWord(reply)
	}
	l.proxy.mu.Lock()
	defer l.proxy.mu.Unlock()
	pkt := packet{data: reply, due: l.dueLocked()}
	if isMessage(kind) && l.proxy.swallowMessages {
		pkt.data = nil
	}
	if len(l.expected) == 0 {
		return pkt, nil
	}
	expect := l.expected[0]
	answersRequest := !push && !isMessage(kind)
	if changesSubscription(kind) {
		answersRequest = expect.subscription
	}
	if !answersRequest {
		return pkt, nil
	}
	l.expected = l.expected[1:]
	if expect.replacement != nil {
		pkt.data = expect.replacement
	}
	if expect.fault != nil && expect.fault.kind == holdRequest {
		l.holding = false
	}
	return pkt, expect.fault
}

// write drains in even after a failure, so that the reader never blocks. It returns when a close may be passed on.
func (l *link) write(conn net.Conn, in <-chan packet) {
	w := bufio.NewWriterSize(conn, 32<<10)
	for pkt := range in {
		if pkt.held != nil {
			_ = w.Flush()
			select {
			case <-pkt.held.released:
			case <-l.proxy.ctx.Done():
			}
		}
		if time.Now().Before(pkt.due) {
			_ = w.Flush()
			l.sleepUntil(pkt.due)
		}
		if l.awaitPath() {
			_, _ = w.Write(pkt.data)
			if len(in) == 0 {
				_ = w.Flush()
			}
		}
	}
	l.awaitPath()
}

// sleepUntil sleeps in slices, so that a long latency does not delay the end of the test.
func (l *link) sleepUntil(due time.Time) {
	for d := time.Until(due); d > 0 && l.proxy.ctx.Err() == nil; d = time.Until(due) {
		if err := sleepPrecisely(min(d, 50*time.Millisecond)); err != nil {
			panic("testenv: cannot add latency: " + err.Error())
		}
	}
}

func (l *link) dueLocked() time.Time {
	now := time.Now()
	if now.Sub(l.lastPacket) > 200*time.Microsecond {
		l.jitter = rand.N(l.proxy.all.jitter + 1)
	}
	l.lastPacket = now
	return now.Add(l.proxy.all.latency + l.proxy.bySource[l.source].latency + l.jitter)
}

// awaitPath waits out a blackhole, and reports whether the link is still in use.
func (l *link) awaitPath() bool {
	p := l.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	for !l.wasReset && p.ctx.Err() == nil {
		if !l.silenced && !p.all.blackhole && !p.bySource[l.source].blackhole {
			return true
		}
		p.changed.Wait()
	}
	return false
}
