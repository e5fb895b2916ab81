package baton

import "time"

// A listener passes the store's word to the client's claims.
type listener struct{ c *Client }

func (l listener) Granted(id string, fence int64, span time.Duration) {
	l.c.mu.Lock()
	defer l.c.mu.Unlock()
	if k := l.c.claims[id]; k != nil && !k.holding() {
		// The claim joined the queue no earlier than it was first asked for.
		k.offer = offer{fence, k.asked + span - span/100}
		k.signal()
	}
}

func (l listener) Check(id string) {
	l.c.mu.Lock()
	defer l.c.mu.Unlock()
	switch k, now := l.c.claims[id], l.c.now(); {
	case k == nil:
	case k.holding():
		k.doubt(now)
	default:
		k.signal()
	}
}

func (l listener) CheckName(name string) {
	l.c.mu.Lock()
	defer l.c.mu.Unlock()
	l.c.checks++
	if waiting := l.c.lines[name]; waiting != nil {
		waiting.pollNow()
	}
}

func (l listener) CheckAll() {
	l.c.mu.Lock()
	defer l.c.mu.Unlock()
	for _, waiting := range l.c.lines {
		waiting.pollNow()
	}
	now := l.c.now()
	for _, k := range l.c.claims {
		if k.holding() {
			k.doubt(now)
		}
	}
}
