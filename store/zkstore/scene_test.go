package zkstore

import (
	"crypto/rand"
	"sync/atomic"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

// A scene is one test's root, with a client whose link can fail and one whose link cannot.
type scene struct {
	*testing.T
	z            *testenv.ZooKeeper
	root         string
	link         *testenv.Proxy
	near, linked *baton.Client
}

func (s *scene) nodes(name string) []string {
	return children(s.T, operator(s.T, s.z.Addr), s.root+"/"+name)
}

// A counter is a listener that counts the words to check a claim.
type counter struct{ checks atomic.Int32 }

func (c *counter) Check(string)                       { c.checks.Add(1) }
func (*counter) Granted(string, int64, time.Duration) {}
func (*counter) CheckName(string)                     {}
func (*counter) CheckAll()                            {}

func (s *scene) session() (*session, *counter) { return s.sessionVia(s.z.Addr) }

func (s *scene) sessionVia(addr string) (*session, *counter) {
	heard := &counter{}
	session := newSession(storeAt(s.T, s.root, []string{addr}), heard)
	s.Cleanup(func() { _ = session.Close() })
	return session, heard
}

func newClaim() driver.Claim {
	return driver.Claim{Name: "job", ID: rand.Text()[:26], Life: driver.DefaultLease}
}

func (s *scene) holds(session *session, c driver.Claim) bool {
	s.Helper()
	status, err := session.Acquire(s.Context(), c, true)
	ok(s.T, err)
	return status.Fence != 0
}
