package redisstore

import (
	"context"
	"slices"
	"sync"
)

// A pool has a node's connections. Group commit bounds how many are in use.
type pool struct {
	connect func() (*conn, error)
	dials   chan struct{} // has an element for each connect under way

	mu     sync.Mutex
	idle   []*conn
	all    []*conn
	closed bool
}

// get returns an idle connection, or dials one. If it fails, no request for a lock was sent.
func (p *pool) get(ctx context.Context) (*conn, error) {
	if c := p.takeIdle(); c != nil {
		return c, nil
	}
	select {
	case p.dials <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	// A caller that gives up leaves the connection to the next, or hasty callers would never get one.
	type result struct {
		*conn
		err error
	}
	done := make(chan result)
	go func() {
		c, err := p.connect()
		if <-p.dials; err == nil {
			p.mu.Lock()
			p.all = append(p.all, c)
			p.mu.Unlock()
		}
		select {
		case done <- result{c, err}:
		case <-ctx.Done():
			if err == nil {
				p.put(c)
			}
		}
	}()
	select {
	case r := <-done:
		return r.conn, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *pool) takeIdle() (c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		c, p.idle = p.idle[last], p.idle[:last]
	}
	return c
}

func (p *pool) put(c *conn) {
	p.mu.Lock()
	keep := !p.closed && !c.socket.closed.Load()
	if keep {
		p.idle = append(p.idle, c)
	} else {
		p.all = slices.DeleteFunc(p.all, func(other *conn) bool { return other == c })
	}
	p.mu.Unlock()
	if !keep {
		c.close()
	}
}

// closeIdle closes the connections that are not in use, but for the latest few.
func (p *pool) closeIdle(keep int) {
	p.mu.Lock()
	cut := max(len(p.idle)-keep, 0)
	idle := slices.Clone(p.idle[:cut])
	p.idle = slices.Delete(p.idle, 0, cut)
	p.mu.Unlock()
	for _, c := range idle {
		_ = c.socket.Close()
		p.put(c)
	}
}

// interrupt closes every connection except but. With nil, it also closes the pool for good.
func (p *pool) interrupt(but *conn) {
	p.mu.Lock()
	all := slices.Clone(p.all)
	p.closed = p.closed || but == nil
	p.mu.Unlock()
	for _, c := range all {
		if c != but {
			_ = c.socket.Close()
		}
	}
	p.closeIdle(0)
}
