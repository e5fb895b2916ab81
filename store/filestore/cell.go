package filestore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
)

// A cell is an open file that holds one value. A new value is written beside the
// old one and takes effect with one small write of the header, so a writer that
// dies leaves one or the other. Nothing is renamed, which a directory with the
// sticky bit would forbid between users.
type cell struct {
	dir    directory
	file   *os.File
	value  []byte // nil if the file is empty or torn
	offset int
}

var errStuck = errors.New("another process is stopped or slow in the middle of an update")

// peek reads a file's value without its lock. A concurrent write can make it
// look torn.
func (d directory) peek(file string) ([]byte, error) {
	f, info, err := d.open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	c := cell{file: f}
	err = c.read(info.Size())
	return c.value, err
}

// lock creates the file if need be, and reads it under its lock. It tries once
// even if giveUp has passed.
func (d directory) lock(ctx context.Context, file string, giveUp time.Time) (*cell, error) {
	for pause := 20 * time.Microsecond; ; pause = min(2*pause, 4*time.Millisecond) {
		if c, err := d.tryLock(file); c != nil || err != nil {
			return c, err
		}
		if time.Now().After(giveUp) {
			return nil, fmt.Errorf("%s: %w", d.join(file), errStuck)
		}
		// A blocking lock could not be called off. An update takes microseconds.
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", errStuck, ctx.Err())
		}
	}
}

// tryLock returns no cell and no error if another process got in the way.
func (d directory) tryLock(file string) (*cell, error) {
	f, opened, err := d.open(file)
	if errors.Is(err, fs.ErrNotExist) {
		if err := d.create(file); err != nil {
			return nil, err
		}
		f, opened, err = d.open(file)
	}
	if err != nil {
		return nil, unlessMissing(err)
	}
	return d.lockOpened(f, opened)
}

// lockOpened closes f unless it returns a cell.
func (d directory) lockOpened(f *os.File, opened fs.FileInfo) (*cell, error) {
	if locked, err := tryLockFile(f); !locked {
		return nil, errors.Join(err, f.Close())
	}
	c := &cell{dir: d, file: f}
	// The last user of the file may have removed it after it was opened here.
	named, err := os.Lstat(f.Name())
	if err == nil && os.SameFile(opened, named) {
		if err = c.read(named.Size()); err == nil {
			return c, nil
		}
	}
	c.unlock()
	return nil, unlessMissing(err)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (c *cell) unlock() {
	// Closing is not enough while a child between fork and exec has the file.
	_ = unlockFile(c.file)
	_ = c.file.Close()
}

func (c *cell) read(size int64) error {
	if size > maxFileSize {
		return unsafeFile(c.file.Name(), errors.New("too large for a lock file"))
	}
	data := make([]byte, size)
	n, err := c.file.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if c.value, c.offset, err = unframe(data[:n]); err != nil {
		return unsafeFile(c.file.Name(), err)
	}
	return nil
}

// write replaces the value. If durable is set, a power loss leaves the old value
// or the new one, and after the call the new one.
func (c *cell) write(value []byte, durable bool) error {
	offset := headerSize
	if c.value != nil && offset+len(value) > c.offset {
		offset = c.offset + len(c.value)
	}
	if offset+len(value) > maxFileSize {
		return errors.New("too many claims on one name")
	}
	if err := c.put(value, offset, durable && c.value != nil); err != nil {
		return err
	}
	if err := c.put(header(value, offset), 0, durable); err != nil || !durable {
		return err
	}
	return c.dir.sync()
}

func (c *cell) put(data []byte, offset int, sync bool) error {
	if _, err := c.file.WriteAt(data, int64(offset)); err != nil || !sync {
		return err
	}
	return c.file.Sync()
}

// remove deletes the file. Where the sticky bit forbids that, it leaves it empty
// for its owner to sweep up.
func (c *cell) remove(durable bool) error {
	err := os.Remove(c.file.Name())
	if errors.Is(err, fs.ErrPermission) {
		return c.put(make([]byte, headerSize), 0, durable)
	}
	if err != nil || !durable {
		return err
	}
	return c.dir.sync()
}
