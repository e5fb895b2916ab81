package interop

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

// patience bounds a wait that should end well before it.
const patience = 40 * time.Second

// A peer is a Java process that runs Peer.java.
type peer struct {
	*testenv.Process
	requests io.Writer

	mu      sync.Mutex
	answers []chan string // by actor
}

func startPeer(t *testing.T, library, url string, lease time.Duration) *peer {
	t.Helper()
	cmd := testenv.Java(t, slices.Concat(testenv.SmallJVM, []string{
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "Peer", library, strconv.FormatInt(lease.Milliseconds(), 10), url,
	})...)
	requests, err := cmd.StdinPipe()
	must(t, err)
	answers, err := cmd.StdoutPipe()
	must(t, err)
	cmd.Stderr = os.Stderr
	p := &peer{Process: testenv.StartProcess(t, cmd), requests: requests}
	t.Cleanup(p.Kill)
	go func() {
		for lines := bufio.NewScanner(answers); lines.Scan(); {
			id, answer, _ := strings.Cut(lines.Text(), "\t")
			if i, err := strconv.Atoi(id); err == nil {
				p.mu.Lock()
				p.answers[i] <- answer
				p.mu.Unlock()
			}
		}
	}()
	warm := p.actor(t, "mutex", "warm-"+strconv.Itoa(cmd.Process.Pid))
	warm.lock()
	warm.unlock()
	return p
}

// A javaActor is a thread of a peer.
type javaActor struct {
	t          *testing.T
	peer       *peer
	id         int
	kind, name string
	answers    chan string
}

func (p *peer) actor(t *testing.T, kind, name string) *javaActor {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := &javaActor{t, p, len(p.answers), kind, name, make(chan string, 1)}
	p.answers = append(p.answers, a.answers)
	return a
}

func (a *javaActor) send(verb string, args ...string) {
	a.t.Helper()
	_, err := fmt.Fprintln(a.peer.requests, strings.Join(append([]string{strconv.Itoa(a.id), verb, a.kind, a.name}, args...), "\t"))
	must(a.t, err)
}

func (a *javaActor) receive() int64 {
	a.t.Helper()
	select {
	case answer := <-a.answers:
		n, err := strconv.ParseInt(strings.TrimPrefix(answer, "ok\t"), 10, 64)
		if err != nil {
			a.t.Fatalf("Java's %s lock: %s", a.kind, answer)
		}
		return n
	case <-time.After(patience):
		a.t.Fatalf("Java's %s lock does not answer", a.kind)
		return 0
	}
}

func (a *javaActor) ask(verb string) int64 {
	a.t.Helper()
	a.send(verb)
	return a.receive()
}

func (a *javaActor) begin()             { a.send("lock") }
func (a *javaActor) granted() time.Time { return time.UnixMicro(a.receive()) }
func (a *javaActor) lock()              { a.ask("lock") }
func (a *javaActor) try() bool          { return a.ask("try") == 1 }
func (a *javaActor) fence() int64       { return a.ask("fence") }
func (a *javaActor) unlock() time.Time  { return time.UnixMicro(a.ask("unlock")) }
