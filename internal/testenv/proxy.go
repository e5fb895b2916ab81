package testenv

import (
	"context"
	"net"
	"sync"
	"time"
)

// Proxy forwards TCP connections to one server and injects faults. Blackhole, Reset, Refuse and SetLatency work for
// any protocol; a connection whose first byte is '*' is also read as RESP. It is safe for concurrent use.
type Proxy struct {
	Addr string // host:port for clients

	t       T
	port    int
	ctx     context.Context // ends when the test does
	running sync.WaitGroup

	mu              sync.Mutex
	changed         *sync.Cond
	target          string
	listener        net.Listener // nil while refusing
	links           map[*link]struct{}
	all             conditions
	bySource        map[string]conditions // in addition to all, by the client's IP address
	refuseSubscribe bool
	swallowMessages bool
	faults          []*Fault
	requests        int
	rewrite         func(request []byte) []byte // optional
	dialPatience    time.Duration               // how long to wait for a server that does not listen yet
}

// conditions is the state of the network on a path.
type conditions struct {
	blackhole bool
	latency   time.Duration
	jitter    time.Duration
}

// StartProxy starts a proxy to the server at addr, and stops it when t ends.
func StartProxy(t T, addr string) *Proxy {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	p := &Proxy{
		t: t, port: ReservePort(t), target: addr, ctx: ctx,
		links: map[*link]struct{}{}, bySource: map[string]conditions{},
	}
	p.Addr = loopbackAddr(p.port)
	p.changed = sync.NewCond(&p.mu)
	t.Cleanup(func() {
		cancel()
		p.Refuse()
		p.running.Wait()
	})
	p.Heal()
	return p
}

// URL returns the store URL of a Redis behind the proxy.
func (p *Proxy) URL() string { return "redis://" + p.Addr }

// Blackhole passes nothing either way, not even a close, on old and new connections alike. As with TCP's
// retransmission, what was sent meanwhile arrives after Heal; call Reset first to lose it.
func (p *Proxy) Blackhole() { p.update(func() { p.all.blackhole = true }) }

// Silence passes nothing more on the connections that are open now, not even a close, and Heal does not end that. New
// connections work.
func (p *Proxy) Silence() {
	p.update(func() {
		for l := range p.links {
			l.silenced = true
		}
	})
}

// Redirect leads new connections to the server at addr. Open ones stay where they are.
func (p *Proxy) Redirect(addr string) { p.update(func() { p.target = addr }) }

// Reset resets every connection. New ones are accepted.
func (p *Proxy) Reset() {
	p.update(func() {
		for l := range p.links {
			l.reset()
		}
	})
}

// Refuse resets every connection and refuses new ones until Heal, like a server that is down.
func (p *Proxy) Refuse() {
	p.update(func() {
		if p.listener != nil {
			p.listener.Close()
			p.listener = nil
		}
	})
	p.Reset()
}

// Heal ends Blackhole and Refuse.
func (p *Proxy) Heal() {
	p.t.Helper()
	// A child between fork and exec can keep the former listener open for a moment.
	Eventually(p.t, startTimeout, "the proxy to listen on "+p.Addr, func() bool {
		var err error
		p.update(func() {
			p.all.blackhole = false
			if p.listener != nil {
				return
			}
			if p.listener, err = net.Listen("tcp4", p.Addr); err == nil {
				listener := p.listener
				p.running.Go(func() { p.accept(listener) })
			}
		})
		return err == nil
	})
}

// SetLatency delays everything by d each way, so a round trip gains 2d. Pipelined requests overlap their delays.
func (p *Proxy) SetLatency(d time.Duration) { p.update(func() { p.all.latency = d }) }

// SetJitter adds a random delay of up to d to the latency, the same for all that is sent together.
func (p *Proxy) SetJitter(d time.Duration) { p.update(func() { p.all.jitter = d }) }

// RefuseSubscribe makes SUBSCRIBE, SSUBSCRIBE and PSUBSCRIBE fail as unknown commands, like a proxy without pub/sub.
func (p *Proxy) RefuseSubscribe(on bool) { p.update(func() { p.refuseSubscribe = on }) }

// SwallowMessages drops published messages on their way to subscribers. Subscribing still succeeds.
func (p *Proxy) SwallowMessages(on bool) { p.update(func() { p.swallowMessages = on }) }

// Requests returns how many requests clients have sent, handshakes included.
func (p *Proxy) Requests() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.requests
}

func (p *Proxy) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

func (p *Proxy) dialTarget() (net.Conn, error) {
	var giveUp time.Time
	var target string
	p.update(func() { giveUp, target = time.Now().Add(p.dialPatience), p.target })
	for {
		conn, err := net.Dial("tcp", target)
		if err == nil || !time.Now().Before(giveUp) || p.ctx.Err() != nil {
			return conn, err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (p *Proxy) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		l := newLink(p, conn.(*net.TCPConn))
		p.update(func() {
			p.links[l] = struct{}{}
			if p.listener != listener {
				l.reset()
			}
		})
		p.running.Go(func() {
			l.run()
			p.update(func() { delete(p.links, l) })
		})
	}
}
