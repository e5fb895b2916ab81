package interop

import (
	"testing"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

// This test is not parallel, so that its JVMs do not start while hand-overs are timed.
func TestCurator(t *testing.T) {
	url := testenv.StartZooKeeper(t).URL("/locks")
	mutex := (&scene{
		library: "curator", javaURL: url, goURL: url,
		pairings: map[string]pairing{"InterProcessMutex": {kind: "mutex"}, "InterProcessMutexAndShared": {kind: "mutex", shared: true}},
	}).start(t, lease)
	rw := (&scene{
		library: "curator", javaURL: url, goURL: url + "?layout=rw",
		pairings: map[string]pairing{"WriteLock": {kind: "write"}, "ReadLock": {kind: "read"}, "WriteLockAndShared": {kind: "write", shared: true}},
	}).start(t, lease)
	together(t, map[string]func(*testing.T){
		"Mutex.CounterIsExact":                      mutex.counterIsExact,
		"Mutex.LongHoldIsRenewedAndRespected":       mutex.longHoldIsRenewedAndRespected,
		"Mutex.KilledHolderIsSucceeded":             mutex.killedHolderIsSucceeded,
		"Mutex.DowngradeKeepsTheWriterWaiting":      func(t *testing.T) { mutex.downgradeKeepsTheWriterWaiting(t, "mutex") },
		"ReadWrite.CounterIsExact":                  rw.counterIsExact,
		"ReadWrite.ReadersOverlapAndWritersDoNot":   rw.readersOverlapAndWritersDoNot,
		"ReadWrite.LongHoldIsRenewedAndRespected":   rw.longHoldIsRenewedAndRespected,
		"ReadWrite.KilledHolderIsSucceeded":         rw.killedHolderIsSucceeded,
		"ReadWrite.DowngradeAdmitsJavasReaders":     rw.downgradeAdmitsJavasReaders,
		"ReadWrite.DowngradeKeepsTheWriterWaiting":  func(t *testing.T) { rw.downgradeKeepsTheWriterWaiting(t, "write") },
		"ReadWrite.JavasDowngradeAdmitsOnlyReaders": rw.javasDowngradeAdmitsOnlyReaders,
	}, func(t *testing.T, scenario func(*testing.T)) { scenario(t) })
}

// awaitWaiters waits until that many claims are queued for the test's lock.
func (s *scene) awaitWaiters(t *testing.T, count int) {
	testenv.Eventually(t, patience, "the waiters to queue", func() bool {
		info, err := s.client.Inspect(t.Context(), lockName(t))
		return err == nil && len(info.Waiters) == count
	})
}

// The writer is queued before the downgrade, so a reader's node at the back of the queue would let it in.
func (s *scene) downgradeKeepsTheWriterWaiting(t *testing.T, kind string) {
	holder, writer := s.inGo(t, false), s.inJava(t, kind)
	holder.lock()
	writer.begin()
	s.awaitWaiters(t, 1)
	must(t, holder.hold.Downgrade(t.Context()))
	time.Sleep(time.Second)
	if released := holder.unlock(); writer.granted().Before(released) {
		t.Error("the writer overlapped the downgraded hold")
	}
	writer.unlock()
}

// Curator's downgrade gives the reader's node the sequence number of the writer's.
func (s *scene) javasDowngradeAdmitsOnlyReaders(t *testing.T) {
	writing, reader, writer := s.inJava(t, "write"), s.inGo(t, true), s.inGo(t, false)
	reading := *writing // the same thread
	reading.kind = "read"
	writing.lock()
	reader.begin()
	s.awaitWaiters(t, 1)
	writer.begin()
	s.awaitWaiters(t, 2)
	reading.lock()
	if downgraded := writing.unlock(); reader.granted().Before(downgraded) {
		t.Error("the reader overlapped the write lock")
	}
	reader.unlock()
	time.Sleep(time.Second)
	if released := reading.unlock(); writer.granted().Before(released) {
		t.Error("the writer overlapped the downgraded lock")
	}
	writer.unlock()
}
