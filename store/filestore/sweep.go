package filestore

import (
	"context"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/batonlock/baton/driver/queue"
)

const (
	// sweepEvery is the least time between the sweeps of a busy session.
	sweepEvery = 5 * time.Second
	// closingSweep is how many files a closing session looks at. It leaves fewer
	// behind, so short-lived programs keep the directory small at a small cost.
	closingSweep = 32
	// tempLife is the age at which a temporary file counts as abandoned.
	tempLife = time.Minute
)

// A sweeper removes the files that nobody will come back to. It reports no
// errors: what it cannot remove is harmless, and is tried again.
type sweeper struct {
	mu       sync.Mutex
	due      time.Time          // zero until the session has used the store
	stop     context.CancelFunc // set while a sweep runs
	finished bool
	running  sync.WaitGroup
}

// startIfDue starts a sweep in the background, if one is due.
func (w *sweeper) startIfDue(s *Store) {
	w.mu.Lock()
	defer w.mu.Unlock()
	start := time.Now()
	if w.due.IsZero() {
		w.due = start.Add(sweepEvery)
	}
	if w.finished || w.stop != nil || start.Before(w.due) {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	w.stop = stop
	w.running.Go(func() {
		defer stop()
		crowd := 1 + s.sweep(ctx, math.MaxInt)/closingSweep
		w.mu.Lock()
		defer w.mu.Unlock()
		// A large directory is swept for a twentieth of the time at most, and each of a
		// crowd of sessions sweeps less often.
		w.stop, w.due = nil, start.Add(max(time.Duration(crowd)*sweepEvery, 20*time.Since(start)))
	})
}

func (w *sweeper) finish(s *Store) {
	w.mu.Lock()
	used := !w.finished && !w.due.IsZero()
	w.finished = true
	if w.stop != nil {
		w.stop()
	}
	w.mu.Unlock()
	w.running.Wait()
	if used {
		s.sweep(context.Background(), closingSweep)
	}
}

// sweep looks at up to limit files, chosen at random. It returns how many sessions
// have a pipe.
func (s *Store) sweep(ctx context.Context, limit int) (sessions int) {
	files, _ := s.dir.files()
	for _, file := range files {
		if strings.HasSuffix(file, pipeSuffix) {
			sessions++
		}
	}
	// They split the directory between them, or hundreds would each look at all the others.
	limit = min(limit, max(len(files)/max(sessions, 1), closingSweep))
	rand.Shuffle(len(files), func(i, j int) { files[i], files[j] = files[j], files[i] })
	for _, file := range files[:min(limit, len(files))] {
		if ctx.Err() != nil {
			break
		}
		s.sweepFile(file)
	}
	return sessions
}

func (s *Store) sweepFile(file string) {
	switch path := s.dir.join(file); {
	case strings.HasSuffix(file, pipeSuffix):
		removeDeadPipe(path)
	case strings.HasSuffix(file, tempSuffix):
		if info, err := os.Lstat(path); err == nil && s.wall().Sub(info.ModTime()).Abs() > tempLife {
			_ = os.Remove(path)
		}
	case strings.HasSuffix(file, valueSuffix):
		_, _ = s.readValue(context.Background(), file, 0)
	case strings.HasSuffix(file, queueSuffix):
		// A name in use is not locked, so a sweeper that is stopped cannot stall it.
		value, err := s.dir.peek(file)
		if err != nil {
			return
		}
		var snap snapshot
		if snap.decode(value) != nil || snap.boot != s.boot || !snap.queue.Expiry().After(s.stamp().now) {
			_, _ = s.tidy(context.Background(), file, 0)
		}
	}
}

// tidy removes a queue's file if nothing in it is alive, and returns its name.
func (s *Store) tidy(ctx context.Context, file string, patience time.Duration) (name string, err error) {
	f, err := s.dir.lock(ctx, file, patience)
	if err != nil {
		return "", err
	}
	defer f.unlock()
	err = s.change(f, &cache{}, func(q *queue.Queue, _ time.Time) error {
		name = q.Name
		return nil
	})
	return name, err
}
