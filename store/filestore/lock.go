package filestore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"time"
)

const (
	// patience is how long a call waits for a process that has a file's lock and
	// shows no sign of work.
	patience = 2 * time.Second
	// batchPatience is that for one renewal of many, which all wait for it.
	batchPatience = 50 * time.Millisecond
	// busyFactor times its patience is how long a call waits for those that do work.
	busyFactor = 30
)

var (
	errStuck = errors.New("another process is stopped in the middle of an update")
	errBusy  = errors.New("other processes keep it locked")
)

// A waitPolicy says how a call waits for a file's lock.
type waitPolicy struct {
	// yield is for how long it only tries now and then, and lets others go first.
	yield time.Duration
	// patience is how long it then blocks for a process that shows no sign of
	// work. With none, it only tries.
	patience time.Duration
}

// lockAt is lock, after yielding. Hundreds of heartbeats that queued behind one
// slow update would each hold the lock while being scheduled. On a busy host that
// queue never drains, and every hand-over would wait at the back of it.
func (d directory) lockAt(ctx context.Context, file string, p waitPolicy) (*lockedFile, error) {
	for left := p.yield; left > 0; {
		if f, err := d.lock(ctx, file, 0); !errors.Is(err, errBusy) {
			return f, err
		}
		start := time.Now()
		select {
		case <-time.After(rand.N(p.yield / 10)):
		case <-ctx.Done():
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		left -= time.Since(start)
	}
	return d.lock(ctx, file, p.patience)
}

// lock creates the file if need be, and takes its lock. With no patience it tries
// only once.
func (d directory) lock(ctx context.Context, file string, patience time.Duration) (*lockedFile, error) {
	for start := time.Now(); ; {
		f, opened, err := d.openOrCreate(file)
		if f != nil {
			f, err = takeLock(ctx, f, opened, patience, start.Add(busyFactor*patience))
		}
		if err != nil {
			return nil, err
		}
		if f != nil {
			if locked, err := d.verify(f, opened); locked != nil || err != nil {
				return locked, err
			}
		}
		if time.Since(start) >= busyFactor*patience {
			return nil, fmt.Errorf("%s: %w", d.join(file), errBusy)
		}
	}
}

// verify takes over f, whose lock is held. It returns nil if the last user of the
// file removed it after it was opened here.
func (d directory) verify(f *os.File, opened fs.FileInfo) (*lockedFile, error) {
	named, err := os.Lstat(f.Name())
	if err == nil && os.SameFile(opened, named) {
		return &lockedFile{dir: d, file: f, size: named.Size()}, nil
	}
	unlockAndClose(f)
	return nil, unlessMissing(err)
}

func unlockAndClose(f *os.File) {
	// Closing is not enough while a child between fork and exec has the file.
	_ = unlockFile(f)
	_ = f.Close()
}

// takeLock takes over f, and returns an open file of the same inode whose lock is
// held. It returns neither a file nor an error if the caller should start again.
func takeLock(ctx context.Context, f *os.File, opened fs.FileInfo, patience time.Duration, giveUp time.Time) (*os.File, error) {
	locked, err := tryLockFile(f)
	if locked {
		return f, nil
	}
	if err != nil || patience == 0 {
		return nil, errors.Join(err, f.Close())
	}
	w := joinLockWait(f, opened)
	look := time.NewTicker(patience / 2)
	defer look.Stop()
	for {
		select {
		case f := <-w.locked:
			return f, nil
		case <-w.over:
			return nil, w.err
		case <-ctx.Done():
			return nil, ctx.Err()
		case now := <-look.C:
			if w.idle() >= patience {
				return nil, fmt.Errorf("%s: %w", w.path, errStuck)
			}
			if now.After(giveUp) {
				return nil, nil
			}
		}
	}
}
