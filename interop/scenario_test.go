package interop

import (
	"context"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

// lease is short, so that a test can outlast it, and long enough for a busy machine to renew.
const lease = 4 * time.Second

// A pairing is a kind of Java lock and a mode of Go's that exclude each other.
type pairing struct {
	kind   string
	shared bool
}

// A scene is a store with a Java library and baton on it. Its scenarios hold for any library.
type scene struct {
	library  string
	javaURL  string
	goURL    string
	pairings map[string]pairing
	java     *peer
	client   *baton.Client
}

func (s *scene) start(t *testing.T, javaLease time.Duration) *scene {
	store, err := openStore(s.goURL)
	must(t, err)
	s.java, s.client = startPeer(t, s.library, s.javaURL, javaLease), baton.New(store)
	t.Cleanup(func() { _ = s.client.Close() })
	return s
}

func lockName(t *testing.T) string { return strings.ReplaceAll(t.Name(), "/", ".") }

func goOptions(shared bool) []baton.Option {
	if shared {
		return []baton.Option{baton.Lease(lease), baton.Shared()}
	}
	return []baton.Option{baton.Lease(lease)}
}

func (s *scene) inGo(t *testing.T, shared bool) *goActor {
	return &goActor{t: t, client: s.client, name: lockName(t), opts: goOptions(shared)}
}

func (s *scene) inJava(t *testing.T, kind string) *javaActor {
	return s.java.actor(t, kind, lockName(t))
}

// eachWay runs a test for each pairing, with Go first and with Java first.
func (s *scene) eachWay(t *testing.T, test func(t *testing.T, first, second actor)) {
	together(t, s.pairings, func(t *testing.T, p pairing) {
		together(t, map[string]bool{"GoFirst": true, "JavaFirst": false}, func(t *testing.T, goFirst bool) {
			if g, j := s.inGo(t, p.shared), s.inJava(t, p.kind); goFirst {
				test(t, g, j)
			} else {
				test(t, j, g)
			}
		})
	})
}

func (s *scene) counterIsExact(t *testing.T) {
	const rounds, threads = 25, 4 // enough callers in Go for turns to form
	writers := maps.Clone(s.pairings)
	maps.DeleteFunc(writers, func(_ string, p pairing) bool { return p.shared || p.kind == "read" })
	together(t, writers, func(t *testing.T, p pairing) {
		file := filepath.Join(t.TempDir(), "counter")
		must(t, os.WriteFile(file, []byte("0"), 0o600))
		failures := make(chan error, threads)
		var javas []*javaActor
		for range threads {
			j := s.inJava(t, p.kind)
			j.send("count", file, strconv.Itoa(rounds))
			javas = append(javas, j)
			go func() {
				var err error
				for i := 0; i < rounds && err == nil; i++ {
					err = s.client.Do(t.Context(), j.name, func(context.Context, *baton.Hold) error { return increment(file) }, baton.Wait(patience))
					time.Sleep(2 * time.Millisecond)
				}
				failures <- err
			}()
		}
		for _, j := range javas {
			j.receive()
			must(t, <-failures)
		}
		if total, err := os.ReadFile(file); string(total) != strconv.Itoa(2*threads*rounds) {
			t.Errorf("the total is %s (%v), want %d", total, err, 2*threads*rounds)
		}
	})
}

func increment(file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	seen, err := strconv.Atoi(string(text))
	if err != nil {
		return err
	}
	time.Sleep(time.Millisecond)
	return os.WriteFile(file, []byte(strconv.Itoa(seen+1)), 0o600)
}

func (s *scene) readersOverlapAndWritersDoNot(t *testing.T) {
	readers := []actor{s.inGo(t, true), s.inJava(t, "read"), s.inGo(t, true), s.inJava(t, "read")}
	writers := []actor{s.inGo(t, false), s.inJava(t, "write")}
	for _, order := range [][]actor{readers, readers[1:3]} {
		for _, r := range order {
			wantFree(t, r)
		}
		for _, r := range order {
			wantBusy(t, writers...) // no release has evicted the readers that remain
			r.unlock()
		}
	}
	for i, w := range writers {
		wantFree(t, w)
		wantBusy(t, writers[1-i], readers[0], readers[1])
		w.unlock()
	}
}

func (s *scene) longHoldIsRenewedAndRespected(t *testing.T) {
	s.eachWay(t, func(t *testing.T, holder, waiter actor) {
		holder.lock()
		waiter.begin()
		time.Sleep(2*lease + time.Second)
		if released := holder.unlock(); waiter.granted().Before(released) {
			t.Error("the waiter got the lock before its release")
		}
		waiter.unlock()
	})
}

func (s *scene) killedHolderIsSucceeded(t *testing.T) {
	succeed := func(t *testing.T, holder *testenv.Process, heirs []actor) {
		for _, heir := range heirs {
			wantBusy(t, heir)
			heir.begin()
		}
		killed := time.Now()
		holder.Kill()
		for _, heir := range heirs {
			if after := heir.granted().Sub(killed); after < 0 || after > lease+2*time.Second {
				t.Errorf("succeeded %v after the kill, with a lease of %v", after, lease)
			}
			heir.unlock()
		}
	}
	t.Run("Java", func(t *testing.T) {
		victim := startPeer(t, s.library, s.javaURL, lease)
		var heirs []actor
		for name, p := range s.pairings {
			heir := s.inGo(t, p.shared)
			heir.name += name
			victim.actor(t, p.kind, heir.name).lock()
			heirs = append(heirs, heir)
		}
		succeed(t, victim.Process, heirs)
	})
	together(t, s.pairings, func(t *testing.T, p pairing) {
		cmd := exec.Command(os.Args[0], s.goURL, lockName(t), strconv.FormatBool(p.shared))
		cmd.Env, cmd.Stderr = append(os.Environ(), holdVariable+"=1"), os.Stderr
		victim := testenv.StartProcess(t, cmd)
		t.Cleanup(victim.Kill)
		testenv.Eventually(t, patience, "the Go process to hold", func() bool {
			info, err := s.client.Inspect(t.Context(), lockName(t))
			return err == nil && len(info.Holders) > 0
		})
		succeed(t, victim, []actor{s.inJava(t, p.kind)})
	})
}

func (s *scene) downgradeAdmitsJavasReaders(t *testing.T) {
	writer, reader := s.inGo(t, false), s.inJava(t, "read")
	writer.opts = []baton.Option{baton.Lease(driver.DefaultLease)}
	writer.lock()
	wantBusy(t, reader)
	reader.begin()
	time.Sleep(500 * time.Millisecond)
	downgraded := time.Now()
	must(t, writer.hold.Downgrade(t.Context()))
	if after := reader.granted().Sub(downgraded); after < 0 || after > driver.DefaultLease/3 {
		t.Errorf("the reader came in %v after the downgrade", after)
	}
	reader.unlock()
	wantBusy(t, s.inJava(t, "write"))
	writer.unlock()
	wantFree(t, s.inJava(t, "write"))
}
