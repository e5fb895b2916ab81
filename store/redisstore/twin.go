package redisstore

import (
	"bytes"
	"hash/maphash"
	"strings"
)

// A twin is a plain try for a lock that an earlier one of its batch tries too.
// The answer to the first is nearly always enough for both, so a storm of tries on
// one name costs Redis one for each call.
type twin struct{ op, first *op }

var twinSeed = maphash.MakeSeed()

// splitTwins overwrites ops. A twin that it misses is merely sent.
func splitTwins(ops []*op) (distinct []*op, twins []twin) {
	var firsts [2 * maxBatch]*op
	distinct = ops[:0]
	for _, o := range ops {
		if o.kind == try {
			first := &firsts[maphash.Bytes(twinSeed, o.lock)%uint64(len(firsts))]
			if *first != nil && bytes.Equal((*first).lock, o.lock) {
				twins = append(twins, twin{o, *first})
				continue
			}
			*first = o
		}
		distinct = append(distinct, o)
	}
	return distinct, twins
}

// infer gives the twin the result that it would have had right after the first.
// It reports false if only the server can tell.
func (t twin) infer() bool {
	o, first := t.op, t.first
	o.result = first.result
	if o.err != nil || o.code == "foreign" {
		return true
	}
	if o.code == "" {
		fence := o.call.fence
		o.code, o.rest = "busy", fields{int64(0), first.life, fence / 1000, string(first.record) + string(appendFence(nil, fence))}
	}
	// A try that is sent again may be the holder itself.
	return o.code == "busy" && !strings.Contains(o.rest.text(3), string(recordID(o.record)))
}
