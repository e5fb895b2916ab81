package zkstore

import (
	"testing"

	"github.com/batonlock/baton/internal/testenv"
)

// drop ends the conn and then closes its socket. This stops between the two.
func TestEndedConnDoesNotCloseItsSession(t *testing.T) {
	t.Parallel()
	s := &scene{T: t, z: testenv.StartZooKeeper(t), root: newRoot()}
	mine, _ := s.session()
	theirs, _ := s.session()
	if !s.holds(mine, newClaim()) {
		t.Fatal("a free lock was refused")
	}
	mine.mu.Lock()
	c := mine.conns[0]
	mine.mu.Unlock()
	c.stop()
	c.Close()
	if s.holds(theirs, newClaim()) {
		t.Error("the hold ended with its conn")
	}
}
