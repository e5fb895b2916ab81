//go:build linux || darwin

package filestore

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/driver/queue"
	"github.com/batonlock/baton/internal/testenv"
)

func TestThousandsOfCallersOnOneName(t *testing.T) {
	testenv.Slow(t, "takes seconds under the race detector")
	const callers = 2000
	s := must(New(t.TempDir()))
	var updates atomic.Int64
	s.wall = func() time.Time { // read once in each update
		updates.Add(1)
		return time.Now()
	}
	c := client(t, s)
	blocker := must(s.dir.lock(t.Context(), queueFile("n"), 0))
	var started, done sync.WaitGroup
	for range callers {
		started.Add(1)
		done.Go(func() {
			started.Done()
			if err := c.Do(t.Context(), "n", func(context.Context, *baton.Hold) error { return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	started.Wait()
	blocker.unlock()
	done.Wait()
	// They join in a few updates, and each release passes the lock on.
	if n := updates.Load(); n >= 2*callers {
		t.Errorf("%d callers took %d updates", callers, n)
	}
}

func TestProcessThatIsOnlySlowIsNoOutage(t *testing.T) {
	if runtime.GOOS != "linux" || testing.Short() {
		t.Skip("needs Linux, and seconds")
	}
	t.Parallel()
	s := must(New(t.TempDir()))
	session, _ := open(t, s)
	spawn(t, s, "toil")
	_, err := session.Acquire(t.Context(), claim("n", "A"), false)
	wantErr(t, err, nil)
}

func goroutinesIn(function string) int {
	stacks := make([]byte, 16<<20)
	return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte(function+"("))
}

func TestCallsThatGiveUpOnAStoppedProcessLeaveNothing(t *testing.T) {
	s := must(New(t.TempDir()))
	child := spawn(t, s, "stop")
	var callers sync.WaitGroup
	for i := range 4 {
		session, _ := open(t, s)
		for j := range 10 {
			callers.Go(func() {
				for k := range 10 {
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+j)*time.Millisecond)
					if _, err := session.Acquire(ctx, claim("n", fmt.Sprint(i, j, k)), true); err == nil {
						t.Error("a call got past the stopped process")
					}
					cancel()
				}
			})
		}
	}
	callers.Wait()
	if n := goroutinesIn("filestore.lockFile"); n > 1 {
		t.Errorf("%d goroutines wait for the file", n)
	}
	kill(child)
	eventually(t, "the goroutines to end", func() bool {
		return goroutinesIn("filestore.lockFile")+goroutinesIn("(*backend).commit") == 0
	})
	session, _ := open(t, s)
	if q := must(session.Inspect(t.Context(), "n")); len(q.Holders)+len(q.Waiters) > 0 {
		t.Errorf("left %+v", q)
	}
}

// The file has no tombstones, so a request must not outlive its call.
func TestCallThatGaveUpIsLeftOutOfItsBatch(t *testing.T) {
	s := must(New(t.TempDir()))
	b := &backend{store: s, id: "a", listener: make(heard), names: map[string]*nameState{}}
	session := queue.NewSession(b.id, b)
	defer session.Close()
	blocker := must(s.dir.lock(t.Context(), queueFile("n"), 0))
	state := b.enter("n") // as another caller in the batch would
	defer b.leave("n", state)

	// A first call keeps the second from running on its caller's goroutine.
	first, endFirst := context.WithCancel(t.Context())
	go func() { _, _ = session.Inspect(first, "n") }()
	eventually(t, "the first call to wait", func() bool { return goroutinesIn("filestore.takeLock") == 1 })
	second, endSecond := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() {
		_, err := session.Acquire(second, claim("n", "LATE"), false)
		failed <- err
	}()
	eventually(t, "the second call to wait", func() bool { return goroutinesIn("groupcommit.Ticket[...].Wait") == 1 })
	endFirst()
	eventually(t, "its batch to start", func() bool { return goroutinesIn("(*Committer[...]).serve") == 1 })
	endSecond()
	wantErr(t, <-failed, driver.ErrNotSent)

	blocker.unlock()
	if q := must(session.Inspect(t.Context(), "n")); len(q.Holders) > 0 {
		t.Errorf("left %+v", q)
	}
}

func TestHeartbeatStaysOutOfTheQueueForTheFile(t *testing.T) {
	ctx, s := t.Context(), must(New(t.TempDir()))
	session, _ := open(t, s)
	must(session.Acquire(ctx, claim("n", "A"), true))
	must(session.Acquire(ctx, claim("n", "B"), true))
	time.Sleep(driver.Heartbeat)
	blocker := must(s.dir.lock(ctx, queueFile("n"), patience))
	defer blocker.unlock()
	short, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	_, err := session.Acquire(short, claim("n", "B"), true)
	wantErr(t, err, context.DeadlineExceeded)
	lockWaits.Lock()
	defer lockWaits.Unlock()
	if lockWaits.byPath[blocker.file.Name()] != nil {
		t.Error("the heartbeat waits in the kernel")
	}
}

func TestSessionKeepsNothingForNamesItHasLeft(t *testing.T) {
	ctx, s := t.Context(), must(New(t.TempDir()))
	b := &backend{store: s, id: "a", listener: make(heard), names: map[string]*nameState{}}
	session := queue.NewSession(b.id, b)
	defer session.Close()
	other, _ := open(t, s)
	must(other.Acquire(ctx, claim("n", "A"), true))
	must(other.Acquire(ctx, claim("n", "B"), true))
	must(session.Acquire(ctx, claim("n", "C"), true))
	if len(b.names) != 1 {
		t.Error("a session that waits does not keep the queue")
	}
	wantErr(t, session.Release(ctx, claim("n", "C"), driver.Leave{}), driver.ErrNotHeld)
	if len(b.names) > 0 {
		t.Error("the queue is kept after the session's last waiter has left")
	}
}
