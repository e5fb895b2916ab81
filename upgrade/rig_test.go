package upgrade

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/upgrade/internal/peer"
)

// release is the commit that wrote version 1 of every store's format.
const release = "8658aff"

// patience bounds waits for things that must happen.
const patience = 30 * time.Second

// A version is the peer program, built from one tree.
type version struct{ name, program string }

// peerVariable makes the test binary the peer of this tree. A separate program
// would let go test reuse a cached result after a store has changed.
const peerVariable = "UPGRADE_TEST_PEER"

func TestMain(m *testing.M) {
	if os.Getenv(peerVariable) != "" {
		peer.Main()
		return
	}
	m.Run()
}

// buildVersions builds the peer of the release, and returns it with this tree's.
func buildVersions(t *testing.T) (old, current version) {
	testenv.Slow(t, "it builds the release")
	// In a copy that lies inside another repository, the path tells the two apart.
	if out, err := exec.Command("git", "-C", "..", "cat-file", "-e", release+":./go.mod").CombinedOutput(); err != nil {
		t.Skipf("the release, commit %s, cannot be built without git and the project's history: %v %s", release, err, out)
	}
	run := func(dir string, argv ...string) {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%q: %v\n%s", argv, err, out)
		}
	}
	tree, bin := t.TempDir(), t.TempDir()
	archive := filepath.Join(bin, "release.tar")
	run("..", "git", "archive", "-o", archive, release)
	run(tree, "tar", "-xf", archive)
	if err := os.CopyFS(filepath.Join(tree, "upgrade", "internal"), os.DirFS("internal")); err != nil {
		t.Fatal(err)
	}
	old = version{"old", filepath.Join(bin, "old.exe")}
	run(tree, "go", "build", "-buildvcs=false", "-o", old.program, "./upgrade/internal/peer/serve")
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return old, version{"new", self}
}

// A client is a peer process that works on one name.
type client struct {
	t       *testing.T
	version string
	name    string
	cmd     *exec.Cmd
	process *testenv.Process

	mu       sync.Mutex
	requests *json.Encoder
	calls    []chan peer.Reply // by ID
}

func (v version) start(t *testing.T, url, name string) *client {
	c := &client{t: t, version: v.name, name: name, cmd: exec.Command(v.program, url)}
	c.cmd.Env = append(os.Environ(), peerVariable+"=1", "GORACE=halt_on_error=1")
	in, err := c.cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	out, err := c.cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	c.requests, c.cmd.Stderr = json.NewEncoder(in), os.Stderr
	c.process = testenv.StartProcess(t, c.cmd)
	t.Cleanup(c.process.Kill)
	go func() {
		for replies := json.NewDecoder(out); ; {
			var reply peer.Reply
			if replies.Decode(&reply) != nil {
				return
			}
			c.mu.Lock()
			c.calls[reply.ID] <- reply
			c.mu.Unlock()
		}
	}()
	return c
}

// A call is a request whose reply has not been read.
type call struct {
	client  *client
	request peer.Request
	reply   chan peer.Reply
}

func (c *client) send(r peer.Request) call {
	c.mu.Lock()
	defer c.mu.Unlock()
	r.ID, r.Name = len(c.calls), c.name
	c.calls = append(c.calls, make(chan peer.Reply, 1))
	if err := c.requests.Encode(r); err != nil {
		c.t.Errorf("the %s client has gone: %v", c.version, err)
	}
	return call{c, r, c.calls[r.ID]}
}

func (c call) await() peer.Reply {
	select {
	case reply := <-c.reply:
		return reply
	case <-time.After(2 * patience):
		return peer.Reply{Error: "no reply"}
	}
}

func (c call) want(outcome peer.Outcome) peer.Reply {
	c.client.t.Helper()
	reply := c.await()
	if reply.Outcome != outcome {
		c.client.t.Fatalf("the %s client's %s %+v: got %s (%s), want %s", c.client.version, c.request.Op, c.request.Terms, reply.Outcome, reply.Error, outcome)
	}
	return reply
}

func (c *client) try(terms peer.Terms) call { return c.send(peer.Request{Op: peer.Lock, Terms: terms}) }

func (c *client) wait(terms peer.Terms) call {
	terms.Wait = patience
	return c.try(terms)
}

// take expects the lock to be had without waiting.
func (c *client) take(terms peer.Terms) peer.Reply {
	c.t.Helper()
	return c.try(terms).want(peer.OK)
}

func (c *client) on(hold peer.Reply, op peer.Op, terms peer.Terms) call {
	return c.send(peer.Request{Op: op, Token: hold.Token, Terms: terms})
}

func (c *client) unlock(hold peer.Reply) {
	c.t.Helper()
	c.on(hold, peer.Unlock, peer.Terms{}).want(peer.OK)
}

func (c *client) do(op peer.Op) peer.Reply {
	c.t.Helper()
	return c.send(peer.Request{Op: op}).want(peer.OK)
}

func (c *client) inspect() baton.Info {
	c.t.Helper()
	return c.do(peer.Inspect).Locks[0]
}

// holder returns the only holder.
func (c *client) holder() baton.Claim {
	c.t.Helper()
	holders := c.inspect().Holders
	if len(holders) != 1 {
		c.t.Fatalf("the %s client sees the holders %+v, want one", c.version, holders)
	}
	return holders[0]
}

func rises(t *testing.T, holds ...peer.Reply) {
	t.Helper()
	for i := 1; i < len(holds); i++ {
		if holds[i].Fence <= holds[i-1].Fence {
			t.Errorf("fence %d follows %d", holds[i].Fence, holds[i-1].Fence)
		}
	}
}
