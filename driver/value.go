package driver

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"time"
)

const (
	// MaxValue is the size of the largest value.
	MaxValue = 128 << 10
	// WatchLife is how long a store need remember a Watch.
	WatchLife = 15 * time.Second
)

// A ValueKeeper is a Session that keeps small values beside the queues. They outlive claims.
type ValueKeeper interface {
	// Value returns the zero Value if there is none, or it has expired. It sees every
	// SetValue that returned before it was called.
	Value(ctx context.Context, k Key) (Value, error)
	// SetValue replaces a value, if its Version follows the stored one. In the same step it
	// checks that the claim holds the name exclusively, and returns ErrLost if not. The store
	// must drop the value some time after it has expired.
	SetValue(ctx context.Context, w Write) error
}

// A Key names one of a lock's values, or with no Kind its holders.
type Key struct {
	Name string
	// Kind is a few letters of a-z. Each feature has its own.
	Kind string
}

// ID is what Listener.Check gets when what k names may have changed. It is no claim's id.
func (k Key) ID() string {
	sum := sha256.Sum256([]byte(k.Kind + " " + k.Name))
	return hex.EncodeToString(sum[:16])
}

// A Value is data with the version of the write that made it.
type Value struct {
	Data    []byte
	Version Version
}

// A Version never repeats. Writer is random for each client, and Serial counts its writes.
type Version struct{ Writer, Serial uint64 }

// Follows is false for a write that is repeated, or has been overtaken by its writer's next.
func (v Version) Follows(stored Version) bool {
	return v.Writer != stored.Writer || v.Serial > stored.Serial
}

// Encode returns the form in which every store keeps a value: the two numbers of its version
// in 16 hexadecimal digits each, and then its data.
func (v Value) Encode() []byte {
	return append(fmt.Appendf(make([]byte, 0, 32+len(v.Data)), "%016x%016x", v.Version.Writer, v.Version.Serial), v.Data...)
}

// DecodeValue undoes Value.Encode. Nothing at all is the zero Value.
func DecodeValue(encoded []byte) (Value, error) {
	if len(encoded) == 0 {
		return Value{}, nil
	}
	head := encoded[:min(len(encoded), 32)]
	writer, writerErr := strconv.ParseUint(string(head[:len(head)/2]), 16, 64)
	serial, serialErr := strconv.ParseUint(string(head[len(head)/2:]), 16, 64)
	if len(head) < 32 || errors.Join(writerErr, serialErr) != nil {
		return Value{}, fmt.Errorf("%w: a stored value has a format that this version does not know", ErrUnsafe)
	}
	return Value{encoded[len(head):], Version{writer, serial}}, nil
}

// A Write is the request of a SetValue.
type Write struct {
	Holder Claim
	Kind   string
	Value  Value
	Life   time.Duration
	// Announce says that the value may be watched.
	Announce bool
}

// Key returns what w writes.
func (w *Write) Key() Key { return Key{w.Holder.Name, w.Kind} }

// A Watcher is a Session that can tell of changes. Those are only hints: the client reads
// again when it gets one, when a holder is due to expire, and now and then.
type Watcher interface {
	// Watch has Listener.Check called with k.ID(), or else Listener.CheckAll, when what k
	// names changes by anything but time.
	Watch(ctx context.Context, k Key) (Watch, error)
}

// A Watch says how long a call of Watcher.Watch lasts.
type Watch struct {
	// For is zero if no hint will come, and the client must poll.
	For time.Duration
	// Once says that it ends with the first hint.
	Once bool
}
