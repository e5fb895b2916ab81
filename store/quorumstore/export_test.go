package quorumstore

import "github.com/batonlock/baton/driver"

const MaxBacklog = maxBacklog

// Remembered counts the entries of all that a session keeps for claims.
func Remembered(of driver.Session) int {
	s := of.(*session)
	s.mu.Lock()
	defer s.mu.Unlock()
	n := len(s.waiters) + len(s.waiting)
	for _, m := range s.members {
		m.mu.Lock()
		n += len(m.lastCalls) + m.backlog.Len() + len(m.undoPending)
		m.mu.Unlock()
	}
	return n
}
