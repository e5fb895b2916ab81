//go:build linux || darwin

package filestore

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
)

const roleVariable = "FILESTORE_TEST_ROLE"

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		syscall.Umask(0o077)
		play(role, must(New(os.Args[1])))
		return
	}
	m.Run()
}

// play is the life of a child process. It prints a line when it is in position.
func play(role string, s *Store) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	ready := func() { fmt.Println("ready") }
	session := s.Open(make(heard))
	switch role {
	case "hold":
		must(baton.New(s).Lock(ctx, "n", baton.Lease(time.Second)))
		must(session.Acquire(ctx, claim("n", "W"), true))
		ready()
	case "churn":
		c := bulky(rand.Text())
		for i := 0; ctx.Err() == nil; i++ {
			must(session.Acquire(ctx, c, false))
			check(session.Release(ctx, c, driver.Leave{}))
			if i == 0 {
				ready()
			}
		}
	case "stop":
		s.wall = func() time.Time { // read under the file's lock
			ready()
			check(syscall.Kill(os.Getpid(), syscall.SIGSTOP))
			<-ctx.Done()
			return time.Now()
		}
		must(session.Inspect(ctx, "n"))
	case "toil":
		s.wall = sync.OnceValue(func() time.Time {
			ready()
			for start := time.Now(); time.Since(start) < patience+patience/4; {
				continue
			}
			return time.Now()
		})
		must(session.Inspect(ctx, "n"))
	case "visit":
		visit(ctx, s, session)
		ready()
	}
	<-ctx.Done()
}

// bulky is a shared claim large enough to take several pages.
func bulky(id string) driver.Claim {
	c := claim("n", id)
	c.Mode, c.Owner.Label = driver.Shared, strings.Repeat("x", 8000)
	return c
}

func spawn(t *testing.T, s *Store, role string) *exec.Cmd {
	return start(t, exec.Command(must(os.Executable()), s.dir.path), role)
}

func start(t *testing.T, cmd *exec.Cmd, role string) *exec.Cmd {
	t.Helper()
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+role), os.Stderr
	out := must(cmd.StdoutPipe())
	check(cmd.Start())
	t.Cleanup(func() { kill(cmd) })
	if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
		t.Fatalf("the %s process ended early: %v", role, err)
	}
	return cmd
}

func kill(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

func TestKilledHolderAndWaiterLeaveNothing(t *testing.T) {
	t.Parallel()
	s := must(New(t.TempDir()))
	child := spawn(t, s, "hold")
	if count(s, pipeSuffix) == 0 {
		t.Fatal("the waiter has no pipe")
	}
	kill(child)
	c := baton.New(s)
	check(must(c.Lock(t.Context(), "n", baton.Wait(20*time.Second))).Unlock(t.Context()))
	check(c.Close())
	if count(s, pipeSuffix)+count(s, queueSuffix) > 0 {
		t.Errorf("left %v", litter(s))
	}
}

func TestKillAtAnyInstantKeepsOtherHolds(t *testing.T) {
	t.Parallel()
	s := must(New(t.TempDir()))
	session, _ := open(t, s)
	last := must(session.Acquire(t.Context(), bulky("KEEP"), false)).Fence
	for round := range 30 {
		child := spawn(t, s, "churn")
		time.Sleep(time.Duration(round) * 137 * time.Microsecond)
		kill(child)
		holders := must(session.Inspect(t.Context(), "n")).Holders
		if len(holders) == 0 || holders[0].ID != "KEEP" {
			t.Fatalf("round %d lost the standing hold", round)
		}
		for _, h := range holders[1:] {
			if h.Fence <= last {
				t.Fatalf("fence %d follows %d", h.Fence, last)
			}
			last = h.Fence
			check(session.Release(t.Context(), h.Claim, driver.Leave{}))
		}
	}
}

func TestStoppedProcessStallsOneNameForABoundedTime(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), must(New(t.TempDir()))
	session, _ := open(t, s)
	must(session.Acquire(ctx, claim("n", "A"), false))
	child := spawn(t, s, "stop")

	_, err := session.Inspect(ctx, "n")
	wantErr(t, err, driver.ErrUnavailable)

	start := time.Now()
	short, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	_, err = session.Inspect(short, "n")
	wantErr(t, err, context.DeadlineExceeded)
	must(session.Acquire(ctx, claim("other", "B"), false))
	batch := []driver.Renewal{{Claim: claim("n", "A")}, {Claim: claim("other", "B")}}
	session.Renew(ctx, batch)
	wantErr(t, batch[0].Err, driver.ErrUnavailable)
	wantErr(t, batch[1].Err, nil)
	for _, err := range session.List(ctx, "other") {
		check(err)
	}
	if took := time.Since(start); took >= patience {
		t.Errorf("the other name was stalled for %v", took)
	}

	kill(child)
	check(session.Release(ctx, claim("n", "A"), driver.Leave{}))
}

func (h heard) next(t *testing.T, want string) {
	t.Helper()
	select {
	case got := <-h:
		if got != want {
			t.Fatalf("heard %q, want %q", got, want)
		}
	case <-time.After(20 * time.Second):
		t.Fatalf("did not hear %q", want)
	}
}

func TestOnlyTheSessionConcernedIsWoken(t *testing.T) {
	ctx, s := t.Context(), must(New(t.TempDir()))
	frozen := uptime() // no waiter lapses, however slow the machine
	s.uptime = func() time.Duration { return frozen + (uptime()-frozen)/20 }
	holder, holderHears := open(t, s)
	first, firstHears := open(t, s)
	second, secondHears := open(t, s)
	must(holder.Acquire(ctx, claim("n", "A"), true))
	must(first.Acquire(ctx, claim("n", "TRY"), false))
	if count(s, pipeSuffix) > 0 {
		t.Fatal("a session that never waited has a pipe")
	}
	must(first.Acquire(ctx, claim("n", "B"), true))
	must(second.Acquire(ctx, claim("n", "C"), true))

	holder.Probe(ctx)
	holder.Probe(ctx)
	holderHears.next(t, "all")
	check(first.Revoke(ctx, claim("n", "A"), false))
	holderHears.next(t, "A")
	wantErr(t, holder.Release(ctx, claim("n", "A"), driver.Leave{}), driver.ErrRevoked)
	firstHears.next(t, "B")
	check(first.Release(ctx, claim("n", "B"), driver.Leave{}))
	secondHears.next(t, "C")
}

func TestSymlinksAreNotFollowed(t *testing.T) {
	for _, file := range []string{queueFile("n"), fenceFile} {
		s := must(New(t.TempDir()))
		target := filepath.Join(t.TempDir(), "target")
		check(os.WriteFile(target, []byte("mine"), 0o600))
		check(os.Symlink(target, s.dir.join(file)))
		_, err := client(t, s).TryLock(t.Context(), "n")
		wantErr(t, err, baton.ErrUnsafe)
		if got := must(os.ReadFile(target)); string(got) != "mine" {
			t.Errorf("the target became %q", got)
		}
	}
}
