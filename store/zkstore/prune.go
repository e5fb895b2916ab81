package zkstore

import (
	"time"
)

// A stock server removes at most 10,000 empty containers a minute, and a client can
// leave them far faster. So clients remove the names' nodes that they emptied. Making
// one again costs a write, so they leave them to the servers while those keep up.
const (
	// crowdedRoot is how many names a root has before clients remove any.
	crowdedRoot = 1000
	// pruneAfter is how long an empty name keeps its node in case it is used again.
	pruneAfter = 5 * time.Second
	// pruneEvery is the least time between the rounds of one client.
	pruneEvery = time.Second
	// pruneWait is how long Close lets the last round go on.
	pruneWait = 2 * time.Second
)

// A pruner tracks the names that a session has left. session.mu guards it.
type pruner struct {
	left map[string]time.Time // by name
	due  time.Time
	busy chan struct{} // closed when the round in progress ends; nil if there is none
}

// prune starts a round for the names that were left before cutoff, if the root is
// crowded, and forgets them in any case. It needs s.mu.
func (s *session) prune(c *conn, cutoff time.Time) {
	p := &s.pruner
	// The count is a moment old, so it may lack the names that were just left.
	crowded := int(c.rootSize.Load())+len(p.left) > crowdedRoot
	var jobs []func()
	for name, left := range p.left {
		if left.After(cutoff) {
			continue
		}
		delete(p.left, name)
		if crowded && s.lists[name] == nil {
			jobs = append(jobs, func() { c.removeDir(s.store.dir(name)) })
		}
	}
	if p.due = time.Now().Add(pruneEvery); len(jobs) == 0 {
		return
	}
	earlier, done := p.busy, make(chan struct{})
	p.busy = done
	go func() {
		defer close(done)
		runLimited(2*maxOperations, jobs) // wide enough to outpace the claims that make names
		if earlier != nil {
			<-earlier
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if p.busy == done {
			p.busy = nil
		}
	}()
}

// removeDir removes a name's node if baton made it and it has become empty, as the
// servers would. Every library that uses containers makes such a node again, and the
// delete fails if a claim has come meanwhile. What fails is left to the servers.
func (c *conn) removeDir(dir string) {
	data, stat, err := c.Get(dir)
	if err != nil || string(data) != parentMark || stat.NumChildren > 0 || stat.Cversion == 0 {
		return
	}
	c.takeDir(dir)
	var ch change
	ch.delete(dir, stat.Version)
	_, _ = c.shared.submit(ch, "")
}
