package guard

import (
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
)

// Settings are a client's options. The zero value is the default.
type Settings struct {
	// Replicas, if set, is how many must acknowledge, whatever the server reports.
	Replicas *int
	// RestartGrace, if set, is the whole pause after a loss of data.
	RestartGrace *time.Duration
}

// A Verdict says what a client may do on a server at one time. The zero value allows all.
type Verdict struct {
	// Stop, if set, says why nothing that the server does counts, not even a release. That
	// usually changes within a few seconds.
	Stop error
	// Acks is how many replicas must acknowledge a change before it counts.
	Acks int
	// MaxRenewal, unless zero, is the most that a routine renewal counts for. It is set after the
	// last replica is lost. That misses renewals, and if promoted pauses only for as long as it was cut off.
	MaxRenewal time.Duration
	// Restore says that holders may put back the claims that the server has forgotten.
	Restore bool
	// Unsafe, if set, says why nothing is granted, where time alone will not help.
	Unsafe error
	// Reason says why grants are paused, if they are: see PauseFor.
	Reason string

	// NeedsSentinels says to listen to them, and Doubtful that a new connection may well reach
	// another server.
	NeedsSentinels, Doubtful bool

	pause     time.Duration // for every claim
	lostSince time.Duration // zero if no loss is recent
}

// PauseFor returns how long a claim must wait whose lease, TTL or minimum hold is term. After
// a loss, the name's last holder probably had the same.
func (v *Verdict) PauseFor(term time.Duration) time.Duration {
	if v.lostSince == 0 {
		return v.pause
	}
	return max(v.pause, min(term, MaxPause)-v.lostSince)
}

// MaxTerm returns the longest term that need not wait, if there is a limit.
func (v *Verdict) MaxTerm() (term time.Duration, limited bool) {
	if v.pause > 0 || v.Stop != nil || v.Unsafe != nil {
		return 0, true
	}
	return v.lostSince, v.lostSince > 0
}

// pauseFor stops all grants for d, and reports whether that is any time at all.
func (v *Verdict) pauseFor(d time.Duration, reason string) bool {
	if d > v.pause {
		v.pause, v.Reason = d, reason
	}
	return d > 0
}

// lost records a loss of data at the time ago, and pauses until one default lease after it.
func (v *Verdict) lost(ago time.Duration, reason string) bool {
	if ago < MaxPause && (v.lostSince == 0 || ago < v.lostSince) {
		if v.lostSince = max(ago, 1); v.pause == 0 {
			v.Reason = reason
		}
	}
	return v.pauseFor(lease-ago, reason)
}

var (
	errReplicaJustLost = fmt.Errorf("%w: the Redis primary has just lost a replica, which may have been promoted", driver.ErrUnavailable)
	errDeposed         = fmt.Errorf("%w: the Sentinels have replaced this Redis primary", driver.ErrUnavailable)
	errUnheard         = fmt.Errorf("%w: the Redis primary lacks a replica, and most of its Sentinels are not heard on it "+
		"(if that lasts, check that they are up, and that an ACL user has +psubscribe &__sentinel__:hello)", driver.ErrUnavailable)
)

// Judge returns the verdict at now, which must not be ahead of the server's clock.
func (s *State) Judge(now Time, c Settings) (v Verdict) {
	const restarted, empty = "Redis has just started or lost data", "Redis has just started, or has no record of baton"
	if grace := c.RestartGrace; grace != nil {
		v.Restore = v.pauseFor(s.CreatedAt+min(*grace, BriefPause)-now, empty)
		v.Restore = v.pauseFor(s.LostAt+*grace-now, restarted) && s.Restorable || v.Restore
	} else {
		v.Restore = v.pauseFor(s.CreatedAt+BriefPause-now, empty)
		v.Restore = v.lost(now-s.LostAt, restarted) && s.Restorable || v.Restore
	}
	if c.Replicas != nil {
		v.Acks = *c.Replicas
	} else {
		s.judgeReplicas(now, &v)
	}
	if ago := now - s.EvictedAt; ago < MaxPause {
		const remedy = "can evict a held lock: set the policy to noeviction, or give it more memory"
		// An evicted tombstone would let a claim come back that was released.
		v.Restore = !v.lost(ago, "Redis has evicted keys under maxmemory-policy "+s.Policy+" (only noeviction is safe)") && v.Restore
		if ago < stillEvicting && s.EvictingSince != 0 && s.EvictedAt-s.EvictingSince >= stillEvicting {
			v.Unsafe = fmt.Errorf("%w: Redis keeps evicting keys under maxmemory-policy %s, and %s", driver.ErrUnsafe, s.Policy, remedy)
		}
	}
	return v
}

func (s *State) judgeReplicas(now Time, v *Verdict) {
	const promoted = "the Redis primary has just been promoted"
	stale, behind := v.lost(now-s.StaleAt, promoted), v.pauseFor(s.PromotedUntil-now, promoted)
	v.Restore = v.Restore || stale || behind

	sinceLoss := now - s.ReplicaLostAt
	if v.pauseFor(s.OrphanedUntil-now, "the Redis primary has just lost its last replica") {
		v.MaxRenewal, v.Doubtful = max(sinceLoss, failoverNewsDelay), true
	}
	// A Sentinel promotes a replica without waiting for it to catch up, and it may be any.
	if v.Acks = len(s.Replicas); s.Sentinels == 0 {
		v.Acks = min(v.Acks, 1)
	}
	v.NeedsSentinels = s.Sentinels > 0 && (v.Acks == 0 || sinceLoss < lease && len(s.FormerReplicas) > 0)
	switch {
	case !v.NeedsSentinels && v.Acks > 0:
	case now-s.DeposedAt < helloLife:
		v.Stop = errDeposed
	case sinceLoss < failoverNewsDelay:
		v.Stop = errReplicaJustLost
	case v.NeedsSentinels && now-s.ConfirmedAt >= helloLife:
		v.Stop = errUnheard
	}
	v.Doubtful = v.Doubtful || v.Stop != nil
}

// Differs reports whether clients that act on old must hear of s before they go on.
func (s *State) Differs(old *State) bool {
	return s.Origin != old.Origin || s.RunID != old.RunID || s.LostAt != old.LostAt || s.EvictedAt != old.EvictedAt ||
		s.Evicted != old.Evicted || s.Policy != old.Policy || s.Sentinels != old.Sentinels || s.DeposedAt != old.DeposedAt ||
		s.Swaps != old.Swaps || s.Slots != old.Slots || s.Primaries != old.Primaries || !slices.Equal(s.Replicas, old.Replicas)
}

// WorthSaving reports whether s should replace old on the server. Its age and its counts
// matter only to a server that can fail over or evict, and roughly to a durable one.
func (s *State) WorthSaving(old *State) bool {
	ages := len(s.Replicas) > 0 || s.Sentinels > 0 || s.Evicted > 0 || CanEvict(s.Policy)
	age := (s.SeenAt - old.SeenAt).Abs()
	return s.Differs(old) || s.Durable != old.Durable || s.ReplID != old.ReplID || ages && age >= 250*time.Millisecond || s.Durable && age >= lease
}
