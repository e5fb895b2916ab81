package filestore

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
)

// A lockedFile is an open file whose lock is held, and that has one value. A new
// value is written beside the old one and takes effect with one small write of the
// header, so a writer that dies leaves one or the other. Nothing is renamed, which
// a directory with the sticky bit would forbid between users.
type lockedFile struct {
	dir  directory
	file *os.File
	size int64

	// Set by read.
	value  []byte // nil if the file is empty or torn
	offset int
}

// peek reads a file's value without its lock. A concurrent write can make it
// look torn.
func (d directory) peek(file string) ([]byte, error) {
	f, info, err := d.open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return valueOf(f, info.Size())
}

func valueOf(f *os.File, size int64) ([]byte, error) {
	l := lockedFile{file: f, size: size}
	err := l.read(nil)
	return l.value, err
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (l *lockedFile) unlock() { unlockAndClose(l.file) }

// read finds the file's value. It may put it in buffer.
func (l *lockedFile) read(buffer []byte) error {
	if l.size > maxFileSize {
		return unsafeFile(l.file.Name(), errors.New("too large for a lock file"))
	}
	start, err := l.get(nil, 0, min(int(l.size), pageSize))
	if err != nil {
		return err
	}
	h, err := decodeHeader(start)
	if err != nil {
		return unsafeFile(l.file.Name(), err)
	}
	var value []byte
	switch end := int64(h.offset) + int64(h.length); {
	case end <= int64(len(start)):
		value = start[h.offset:end]
	case end <= l.size:
		value, err = l.get(buffer, int(h.offset), int(h.length))
	}
	if h.matches(value) {
		l.value, l.offset = value, int(h.offset)
	}
	return err
}

// get returns fewer bytes than length if the file ends first.
func (l *lockedFile) get(buffer []byte, offset, length int) ([]byte, error) {
	buffer = slices.Grow(buffer[:0], length)[:length]
	n, err := l.file.ReadAt(buffer, int64(offset))
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return buffer[:n], err
}

// write replaces the value. If durable is set, a power loss leaves the old value
// or the new one, and after the call the new one.
func (l *lockedFile) write(value []byte, durable bool) error {
	offset := headerSize
	if l.value != nil && offset+len(value) > l.offset {
		offset = l.offset + len(l.value)
	}
	if offset+len(value) > maxFileSize {
		return errors.New("too many claims on one name")
	}
	start := encodeHeader(value, offset)
	if l.value == nil {
		start = append(start, value...) // there is no old value to spare
	} else if err := l.put(value, offset, durable); err != nil {
		return err
	}
	if err := l.put(start, 0, durable); err != nil || !durable {
		return err
	}
	return l.dir.sync()
}

func (l *lockedFile) put(data []byte, offset int, sync bool) error {
	if _, err := l.file.WriteAt(data, int64(offset)); err != nil || !sync {
		return err
	}
	return l.file.Sync()
}

// remove deletes the file. Where the sticky bit forbids that, it leaves it empty
// for its owner to sweep up.
func (l *lockedFile) remove(durable bool) error {
	err := os.Remove(l.file.Name())
	if errors.Is(err, fs.ErrPermission) {
		return l.put(make([]byte, headerSize), 0, durable)
	}
	if err != nil || !durable {
		return err
	}
	return l.dir.sync()
}
