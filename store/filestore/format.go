package filestore

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/batonlock/baton/driver/queue"
	"github.com/batonlock/baton/internal/varint"
)

// The format is described in docs/embedded.md. Any change needs a new version.
const (
	magic       = "baton\x00"
	version     = 1
	headerSize  = 20
	maxFileSize = 64 << 20
)

func header(value []byte, offset int) []byte {
	h := binary.BigEndian.AppendUint16([]byte(magic), version)
	h = binary.BigEndian.AppendUint32(h, uint32(offset))
	h = binary.BigEndian.AppendUint32(h, uint32(len(value)))
	return binary.BigEndian.AppendUint32(h, crc32.ChecksumIEEE(value))
}

// unframe finds the value in a file. An empty or torn file has none.
func unframe(file []byte) (value []byte, offset int, err error) {
	rest, ours := bytes.CutPrefix(file, []byte(magic))
	if !ours || len(rest) < 2 {
		return nil, 0, nil
	}
	v := binary.BigEndian.Uint16(rest)
	if v > version {
		return nil, 0, fmt.Errorf("format version %d, and this baton knows only version %d", v, version)
	}
	if len(file) < headerSize || v != version {
		return nil, 0, nil
	}
	start := uint64(binary.BigEndian.Uint32(rest[2:]))
	end := start + uint64(binary.BigEndian.Uint32(rest[6:]))
	if start < headerSize || start == end || end > uint64(len(file)) || crc32.ChecksumIEEE(file[start:end]) != binary.BigEndian.Uint32(rest[10:]) {
		return nil, 0, nil
	}
	return file[start:end], int(start), nil
}

// A snapshot is the value of a queue's file. The times in its queue are uptimes
// of the boot in its stamp.
type snapshot struct {
	stamp
	queue queue.Queue
}

func (s stamp) appendTo(b []byte) []byte {
	out := varint.Writer(b)
	out.Text(s.boot)
	out.Time(s.now)
	out.Time(s.wall)
	return out
}

func (s *snapshot) appendTo(b []byte) []byte {
	b, _ = s.queue.AppendBinary(s.stamp.appendTo(b)) // it never fails
	return b
}

// decodeStamp also returns the rest of a snapshot's value, which is its queue.
func decodeStamp(value []byte) (s stamp, rest []byte, err error) {
	in := varint.Reader{Rest: value}
	s = stamp{boot: in.Text(), now: in.Time(), wall: in.Time()}
	return s, in.Rest, in.Err
}

func (s *snapshot) decode(value []byte) (err error) {
	if s.stamp, value, err = decodeStamp(value); err != nil {
		return err
	}
	return s.queue.UnmarshalBinary(value)
}

func (v reservation) encode() []byte {
	var out varint.Writer
	out.Text(v.boot)
	out.Int(v.base)
	out.Int(v.ceiling)
	return out
}

func decodeReservation(value []byte) (reservation, error) {
	in := varint.Reader{Rest: value}
	v := reservation{boot: in.Text(), base: in.Int(), ceiling: in.Int()}
	return v, in.Finish()
}
