package redisstore

import (
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/store/redisstore/internal/guard"
)

// A snapshot is what a session last observed of a node. Only outdated changes.
type snapshot struct {
	state         *guard.State // nil if the server is not checked, or cannot be
	unsafe        error        // why it cannot be
	key, revision string
	keyChosen     time.Time
	slots         []slotRange // in a Cluster, unless the prefix puts every key in one
	supervised    bool        // the Sentinels or a Cluster would replace it
	began, ended  time.Time
	outdated      atomic.Bool
}

func (v *snapshot) runID() string {
	if v == nil || v.state == nil {
		return ""
	}
	return v.state.RunID
}

func (v *snapshot) judge(now time.Time, s *session) *guard.Verdict {
	if v.state != nil {
		return new(v.state.Judge(v.state.SeenAt+now.Sub(v.ended), s.settings))
	} else if s.settings.Replicas != nil {
		return &guard.Verdict{Stop: v.unsafe, Acks: *s.settings.Replicas}
	}
	return &guard.Verdict{Stop: v.unsafe}
}

func (v *snapshot) hasEvicted(stats info) bool {
	return !stats.has("evicted_keys") || v.state.HasEvicted(stats.int("evicted_keys"), stats.int("total_commands_processed"), false)
}
