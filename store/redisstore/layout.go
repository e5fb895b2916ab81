package redisstore

import (
	"context"
	"crypto/sha1"
	_ "embed"
	"encoding/hex"
	"sync"

	"github.com/batonlock/baton/driver"
)

// A layout is a way to keep locks in keys. All layouts share the connections,
// the batching, the guard, and the form of a script's arguments and reply.
type layout interface {
	// scripts returns the script for a batch, and the one that inspects.
	scripts() (batch *script, inspect string)
	// admit refuses a claim that the layout cannot keep.
	admit(k keyspace, c *driver.Claim) error
	// appendHelper appends the key that an operation needs beside the lock's.
	appendHelper(b []byte, k keyspace, tag string, c *driver.Claim) []byte
	// appendCounter appends the key of the name's own fences, if it has one.
	appendCounter(b []byte, k keyspace, name string) []byte
	// await has a waiter woken when it may be its turn, and reports whether that
	// works yet. foreign says that another library has the lock.
	await(ctx context.Context, s *session, name string, foreign bool) bool
}

type script struct{ source, sha string }

func newScript(source string) *script {
	sum := sha1.Sum([]byte(source))
	return &script{source, hex.EncodeToString(sum[:])}
}

var (
	//go:embed lua/guard.lua
	guardLua string
	//go:embed lua/batch.lua
	batchLua string
	//go:embed lua/relay.lua
	relayLua string
	//go:embed lua/holders.lua
	holdersLua string
	//go:embed lua/queue.lua
	queueLua string
	//go:embed lua/inspect.lua
	inspectLua string

	batchScript = sync.OnceValue(func() *script { return newScript(guardLua + batchLua + relayLua + holdersLua + queueLua) })
)

// ownLayout keeps the holders in a string and the waiters in a sorted set.
type ownLayout struct{}

func (ownLayout) scripts() (*script, string)                          { return batchScript(), inspectLua }
func (ownLayout) admit(keyspace, *driver.Claim) error                 { return nil }
func (ownLayout) appendCounter(b []byte, _ keyspace, _ string) []byte { return b }

func (ownLayout) appendHelper(b []byte, k keyspace, tag string, c *driver.Claim) []byte {
	return k.appendQueue(b, tag, c.Name)
}

func (ownLayout) await(ctx context.Context, s *session, name string, foreign bool) bool {
	if s.keys.cluster {
		// Word that crosses the Cluster's bus is late, at times by 40 ms.
		if n, err := s.nodeFor(ctx, s.keys.appendLock(nil, name)); err == nil {
			n.plain.want(s.channel, false, s.hear)
		}
	}
	return s.listen() && !foreign
}
