package redisstore

import (
	"context"
	"strings"
	"time"

	"github.com/batonlock/baton/driver"
)

// Probe subscribes to revocations. Renewals come often enough to keep the holds' nodes observed.
func (s *session) Probe(context.Context) { s.listen() }

// await has a waiter woken when it may be its turn, and reports whether that works yet.
// foreign says that another library has the lock.
func (s *session) await(ctx context.Context, name string, foreign bool) bool {
	var n *node
	if s.keys.cluster {
		n, _ = s.nodeFor(ctx, s.keys.appendLock(nil, name)) // without it, the waiter is only slower
	}
	if s.redisson {
		return s.awaitRedisson(name, n)
	}
	if n != nil {
		n.plain.want(s.channel, idleTimeout, s.dispatch) // a message that crosses the Cluster's bus is late, at times by 40 ms
	}
	return s.listen() && !foreign
}

// listen subscribes to the session's own channel, and reports whether its messages arrive.
func (s *session) listen() bool { return s.subscriber.want(s.channel, forEver, s.onMessage) }

func (s *session) onMessage(notifications string) {
	if notifications == "" {
		s.listener.CheckAll()
	}
	s.dispatch(notifications)
}

// dispatch passes on a script's notifications. Each is a line with a claim's id, and for a grant
// perhaps its fence, its span, and a 0 if the sender waited for no replica. A reservation
// may follow those: see lua/release_busy.lua.
func (s *session) dispatch(notifications string) {
	for line := range strings.Lines(notifications) {
		f := strings.Fields(line)
		if len(f) >= 4 && s.allowsNotifiedGrant(f[3] != "0") {
			var p numbers
			fence, span := p.int(f[1]), p.millis(f[2])
			if l, ok := s.listener.(driver.ReservationListener); !p.failed && ok && len(f) > 5 {
				l.GrantedWith(f[0], fence, span, f[5:], f[4] == "1")
				continue
			} else if !p.failed {
				s.listener.Granted(f[0], fence, span)
				continue
			}
		}
		if len(f) > 0 {
			s.listener.Check(f[0])
		}
	}
}

// allowsNotifiedGrant reports whether a grant counts on a notification alone. This session's guard
// must agree with the sender's, whose options may waive the wait for replicas, or a pause.
func (s *session) allowsNotifiedGrant(senderWaited bool) bool {
	s.nodesMu.RLock()
	defer s.nodesMu.RUnlock()
	for _, n := range s.nodes {
		if v := n.snapshot.Load(); v != nil {
			verdict := v.judge(time.Now(), s)
			if _, limited := verdict.MaxTerm(); limited || verdict.Acks > 0 || verdict.NeedsSentinels {
				return false
			}
		}
	}
	return !senderWaited || s.settings.Replicas != nil && *s.settings.Replicas == 0
}
