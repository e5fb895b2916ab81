package redisstore

import (
	"encoding/binary"
	"strings"
	"time"

	"github.com/batonlock/baton/store/redisstore/internal/guard"
)

// The first version keeps its guard's state in the fence counter's key. During a rolling
// upgrade, a client of either version may be the only one to see a loss, so each reads the
// other's mark there. It has the start of the run id, the time of the loss in 6 bytes of
// milliseconds, a 1, and a byte that is zero until something is granted.
const lossMarkAt, lossMarkRunLen = 15, 8

func counterBeside(stateKey string) string { return strings.TrimSuffix(stateKey, "guard") + "state" }

// lossMark returns the mark for a loss that stored, which may be nil, does not know of.
func lossMark(next, stored *guard.State) string {
	if next.LostAt == 0 || stored != nil && stored.LostAt == next.LostAt || len(next.RunID) < lossMarkRunLen {
		return ""
	}
	at := binary.BigEndian.AppendUint64(nil, uint64(next.LostAt.Milliseconds()))
	return next.RunID[:lossMarkRunLen] + string(at[2:]) + pick(next.Restorable, "\x01\x00", "\x01\x01")
}

// readLossMark returns when this run of the server lost its data, or zero.
func readLossMark(counter, run string) guard.Time {
	mark := counter[min(lossMarkAt, len(counter)):]
	if len(mark) < lossMarkRunLen+7 || !strings.HasPrefix(run, mark[:lossMarkRunLen]) || mark[lossMarkRunLen+6] != 1 {
		return 0
	}
	return time.Duration(binary.BigEndian.Uint64([]byte("\x00\x00"+mark[lossMarkRunLen:]))) * time.Millisecond
}
