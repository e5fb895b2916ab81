package redisstore

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/batonlock/baton/driver"
)

const (
	slotCount = 16384
	// longName is the length above which a helper key has a digest of the name.
	longName = 64
)

// A keyspace names the keys. A helper key has the byte 0xff, which no UTF-8
// name has, so it is never a lock's key.
type keyspace struct {
	prefix  string
	cluster bool
}

// check makes sure that a hash tag after the prefix, or else one in it, decides
// the slot of every key.
func (k keyspace) check() error {
	if _, tagged := hashTag([]byte(k.prefix)); k.cluster && !tagged && strings.Contains(k.prefix, "{") {
		return fmt.Errorf("prefix %q has a brace that starts no hash tag", k.prefix)
	}
	return nil
}

// spansSlots reports whether locks can be on several nodes.
func (k keyspace) spansSlots() bool {
	_, oneSlot := hashTag([]byte(k.prefix))
	return k.cluster && !oneSlot
}

func (k keyspace) appendLock(b []byte, name string) []byte {
	return append(append(b, k.prefix...), name...)
}

// tag returns the hash tag that puts a helper key beside the lock key, and their slot.
// Outside a Cluster there is neither.
func (k keyspace) tag(lockKey []byte) (string, int) {
	if !k.cluster {
		return "", 0
	}
	s := slot(lockKey)
	return slotTags()[s], int(s)
}

// state is the key of the guard's state.
func (k keyspace) state(tag string) string { return k.prefix + tag + "\xffguard" }

// fence is the key of the fence counter. Redisson's layout has none, and only needs a key to write.
func (k keyspace) fence(tag string, redisson bool) string {
	return k.prefix + tag + pick(redisson, "\xffwrite", "\xffstate")
}

func (k keyspace) appendQueue(b []byte, tag, name string) []byte {
	return k.appendHelper(b, tag, "q", name)
}

func (k keyspace) value(tag string, key driver.Key) []byte {
	return k.appendHelper(nil, tag, "v"+key.Kind+":", key.Name)
}

// appendHelper marks a digest by putting the key's kind in capitals.
func (k keyspace) appendHelper(b []byte, tag, kind, name string) []byte {
	b = append(append(append(b, k.prefix...), tag...), 0xff)
	if len(name) > longName {
		sum := sha256.Sum256([]byte(name))
		return hex.AppendEncode(append(b, strings.ToUpper(kind)...), sum[:16])
	}
	return append(append(b, kind...), name...)
}

// channels is the start of every session's channel.
func (k keyspace) channels() string { return k.prefix + "wake:" }

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// pattern matches the lock keys whose names start with prefix.
func (k keyspace) pattern(prefix string) string { return globEscaper.Replace(k.prefix+prefix) + "*" }

func hashTag(key []byte) ([]byte, bool) {
	_, rest, _ := bytes.Cut(key, []byte("{"))
	tag, _, closed := bytes.Cut(rest, []byte("}"))
	return tag, closed && len(tag) > 0
}

// slot is Redis Cluster's CRC-16 of the key or its hash tag.
func slot(key []byte) uint16 {
	if tag, ok := hashTag(key); ok {
		key = tag
	}
	var crc uint16
	for i := range len(key) {
		x := crc>>8 ^ uint16(key[i])
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return crc % slotCount
}

// slotTags has, for each slot, the least base-36 number that hashes to it.
var slotTags = sync.OnceValue(func() *[slotCount]string {
	var tags [slotCount]string
	var buf [8]byte
	for n, missing := int64(0), slotCount; missing > 0; n++ {
		digits := strconv.AppendInt(buf[:0], n, 36)
		if s := slot(digits); tags[s] == "" {
			tags[s] = "{" + string(digits) + "}"
			missing--
		}
	}
	return &tags
})
