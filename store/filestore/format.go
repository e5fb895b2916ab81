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
	pageSize    = 4096 // is read with the header, and most files are no larger
	maxFileSize = 64 << 20
)

func encodeHeader(value []byte, offset int) []byte {
	h := binary.BigEndian.AppendUint16([]byte(magic), version)
	h = binary.BigEndian.AppendUint32(h, uint32(offset))
	h = binary.BigEndian.AppendUint32(h, uint32(len(value)))
	return binary.BigEndian.AppendUint32(h, crc32.ChecksumIEEE(value))
}

// A header says where a file's value is. That of an empty or torn file is zero.
type header struct{ offset, length, checksum uint32 }

func decodeHeader(file []byte) (header, error) {
	rest, ours := bytes.CutPrefix(file, []byte(magic))
	if !ours || len(rest) < 2 {
		return header{}, nil
	}
	v := binary.BigEndian.Uint16(rest)
	if v > version {
		return header{}, fmt.Errorf("format version %d, and this baton knows only version %d", v, version)
	}
	if len(file) < headerSize || v != version {
		return header{}, nil
	}
	return header{binary.BigEndian.Uint32(rest[2:]), binary.BigEndian.Uint32(rest[6:]), binary.BigEndian.Uint32(rest[10:])}, nil
}

func (h header) matches(value []byte) bool {
	return h.offset >= headerSize && h.length > 0 && len(value) == int(h.length) && crc32.ChecksumIEEE(value) == h.checksum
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
