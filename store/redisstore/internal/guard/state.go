// Package guard decides whether a Redis server may grant locks. It is a pure state
// machine, with no I/O and no clock: [Next] turns observations into a [State], which
// clients share through the server, and [State.Judge] turns that into a [Verdict].
//
// A server that may have forgotten a hold must grant nothing until the holder has restored
// it, or has seen its lease run out. A primary that may have been replaced must not be
// trusted for anything that no replica has acknowledged.
package guard

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/batonlock/baton/driver"
)

// A Time is a reading of the server's clock, since 1970. Zero means never.
type Time = time.Duration

const (
	// BriefPause is long enough for a holder that can reach the server to notice a loss.
	BriefPause = 3 * time.Second
	// MaxPause bounds the pause of a claim with a long lease, TTL or minimum hold.
	MaxPause = driver.MaxPause
	lease    = driver.DefaultLease
	// failoverNewsDelay is how long the news of a planned failover takes to spread.
	failoverNewsDelay = 2 * time.Second
	// helloLife is how long a Sentinel's hello message counts. Each sends one every two seconds.
	helloLife = 3500 * time.Millisecond
	// stalledLag is the lag at which a replica counts as lost. Each reports every second,
	// and the server rounds the lag to whole seconds, so the real delay may be up to 2 s shorter.
	stalledLag = 3 * time.Second
	// idle is the age at which a state is too old to say that a change is recent.
	idle = time.Minute
	// stillEvicting is how long evictions must go on, and how recent the last must be, for
	// them to count as the server's usual condition.
	stillEvicting = 2 * time.Second
)

// An Observation is what a client saw of a server at one time.
type Observation struct {
	Now, Started Time
	RunID        string // identifies the process
	Loaded       bool   // it started from a snapshot or a log, and could not serve meanwhile
	Durable      bool   // it syncs each write to disk before it answers
	Flushed      bool   // it has emptied a database since it started
	Swaps        int64  // how often it has swapped two databases
	LostAt       Time   // of a loss that a client of the first version has seen

	Cluster    bool
	Slots      uint32 // a checksum of those that it has; zero if they were not read
	Primaries  int    // how many have slots
	PeerLostAt Time   // the last loss on any other of them, if Slots has changed

	ReplID, FormerReplID string // replication ids; it continues FormerReplID, if any
	Replicas             []Replica
	FullSyncs            int64
	FollowedFor          time.Duration // at least, if known; a promotion disconnects every replica
	Sentinels            int           // how many are subscribed to it
	Hellos               []Hello       // the latest of each Sentinel

	Policy            string // maxmemory-policy
	NearlyFull        bool
	Evicted, Commands int64 // counts that CONFIG RESETSTAT can lower
}

// A Replica is one that is online.
type Replica struct {
	Addr string
	Lag  time.Duration
}

// A Hello is a message that a Sentinel has published on the server.
type Hello struct {
	Age     time.Duration
	Primary string // the address of the server that it takes for the primary
}

// A State is what clients know of a server. It has facts, not decisions, since their
// settings differ. It is stored as JSON, and is replicated and saved with the locks.
type State struct {
	// Origin is fixed when a client finds no state, so a change proves that one was lost.
	Origin string `json:"origin"`
	// CreatedAt is when it was made, or when an old copy may last have replaced it. A brief
	// pause follows, for a client that knows better to record the loss.
	CreatedAt Time `json:"created"`
	// SeenAt is when it was last observed. Its age on a promoted replica says for how long
	// that may have missed writes.
	SeenAt Time `json:"seen"`

	RunID   string `json:"run"`
	ReplID  string `json:"stream"`
	Durable bool   `json:"durable,omitempty"`
	Swaps   int64  `json:"swaps,omitempty"`

	Slots     uint32 `json:"slots,omitempty"`
	Primaries int    `json:"primaries,omitempty"`

	// LostAt is when the server began to serve without data that it had had. Restorable says
	// that no client had granted anything by the time that this was known.
	LostAt     Time `json:"lost,omitempty"`
	Restorable bool `json:"restorable,omitempty"`
	// PromotedUntil is when the renewals run out that a promoted replica may have missed. StaleAt
	// is when one was promoted that may lack any write.
	PromotedUntil Time `json:"promotedUntil,omitempty"`
	StaleAt       Time `json:"stale,omitempty"`

	Replicas       []string `json:"replicas,omitempty"`
	FormerReplicas []string `json:"formerReplicas,omitempty"`
	ReplicaLostAt  Time     `json:"replicaLost,omitempty"`
	OrphanedUntil  Time     `json:"orphanedUntil,omitempty"` // after the loss of the last
	Sentinels      int      `json:"sentinels,omitempty"`     // the most that were seen
	ConfirmedAt    Time     `json:"confirmed,omitempty"`     // most of them reached it then
	DeposedAt      Time     `json:"deposed,omitempty"`       // one named a former replica as primary

	Policy        string `json:"policy"`
	Evicted       int64  `json:"evicted,omitempty"`
	Commands      int64  `json:"commands,omitempty"`
	EvictedAt     Time   `json:"evictedAt,omitempty"`
	EvictingSince Time   `json:"evictingSince,omitempty"`
}

// Next returns the state after an observation. stored is the one that the server had then,
// and remembered the one that this client had before; either may be nil.
func Next(stored, remembered *State, o *Observation) State {
	var s State
	switch {
	case stored == nil:
		s = State{Origin: fmt.Sprint(o.RunID, "@", int64(o.Now)), CreatedAt: o.Now, Evicted: o.Evicted}
		if o.Flushed {
			s.LostAt, s.Restorable = o.Now, true
		}
		s.guessEvictions(o)
	case stored.RunID != o.RunID:
		s = stored.succession(o)
		if o.NearlyFull && CanEvict(o.Policy) { // the count of the former process is gone
			s.EvictedAt, s.EvictingSince = o.Now, o.Now
		}
	default:
		s = *stored
		// A swap may have brought this database in, unless this client has had it in sight.
		inSight := remembered != nil && remembered.Origin == s.Origin && o.Now-remembered.SeenAt < failoverNewsDelay
		if o.Swaps > 0 && o.Swaps != s.Swaps && !inSight {
			s.CreatedAt = o.Now
		}
	}
	if remembered != nil {
		s.recall(remembered, o)
	}
	if s.LostAt < o.LostAt && o.LostAt <= o.Now {
		s.LostAt, s.Restorable = o.LostAt, s.Restorable || o.Now < s.CreatedAt+BriefPause
	}
	s.watchSlots(o)
	s.watchEvictions(o)
	s.watchSentinels(o)
	s.watchReplicas(o)
	s.RunID, s.ReplID, s.Durable, s.Swaps, s.Policy, s.SeenAt = o.RunID, o.ReplID, o.Durable, o.Swaps, o.Policy, o.Now
	// A clock that has gone back must not make a pause longer.
	for _, t := range []*Time{&s.CreatedAt, &s.LostAt, &s.StaleAt, &s.ReplicaLostAt, &s.ConfirmedAt, &s.DeposedAt, &s.EvictedAt} {
		*t = min(*t, o.Now)
	}
	s.PromotedUntil, s.OrphanedUntil = min(s.PromotedUntil, o.Now+lease), min(s.OrphanedUntil, o.Now+lease)
	return s
}

// servedSince returns a time no earlier than when the process began to serve, unless that
// is too long ago to matter. Redis does not say when it finished loading.
func (o *Observation) servedSince(loaded bool) Time {
	if loaded && o.Now-o.Started < MaxPause {
		return o.Now
	}
	return o.Started
}

// succession returns the state for a process that has inherited old from another, by a
// restart, a promotion, or a Cluster slot that has moved.
func (old *State) succession(o *Observation) State {
	s := State{
		Origin: old.Origin, CreatedAt: old.CreatedAt, LostAt: old.LostAt, StaleAt: old.StaleAt, PromotedUntil: old.PromotedUntil,
		EvictedAt: old.EvictedAt, Sentinels: old.Sentinels, Evicted: o.Evicted, Slots: old.Slots, Primaries: old.Primaries,
	}
	restarted := o.Started > old.SeenAt
	keptAll := old.Durable && o.Durable && len(old.Replicas) == 0 && o.FormerReplID == ""
	if restarted && !keptAll {
		s.LostAt, s.Restorable = o.servedSince(true), true
	} else if restarted && o.Started-old.SeenAt > idle {
		s.CreatedAt = o.servedSince(true) // it was idle, or else its log is a backup
	}
	// Another process that was running already must have been a replica. In a Cluster a slot may
	// only have moved, so there the replication ids decide.
	promoted := o.FormerReplID != "" || !restarted
	if o.Cluster {
		promoted = o.FormerReplID == old.ReplID
	}
	promotedBy := max(o.Now-o.FollowedFor, min(old.SeenAt, o.Now))
	switch age := promotedBy - old.SeenAt; {
	case !promoted:
	case len(old.Replicas) == 1 && len(o.Replicas) > 0 && o.FullSyncs == 0:
		// The former primary has rejoined as a replica by a partial resync, so no write was lost.
	case len(old.Replicas) == 0 || age > lease || age < -time.Second:
		s.StaleAt = promotedBy
	case len(old.Replicas) > 1:
		s.PromotedUntil = promotedBy + lease // another replica may be the one that acknowledged
	case age > failoverNewsDelay:
		s.PromotedUntil = promotedBy + age // see Verdict.MaxRenewal
	default:
		s.ConfirmedAt = o.Now
	}
	return s
}

// recall adds what only this client may know.
func (s *State) recall(known *State, o *Observation) {
	if known.Origin != s.Origin {
		lostAt := s.CreatedAt
		if known.RunID != o.RunID && o.Started > known.SeenAt {
			lostAt = min(lostAt, o.servedSince(o.Loaded))
		}
		s.Restorable = s.Restorable || o.Now < s.CreatedAt+BriefPause
		s.LostAt = max(s.LostAt, lostAt)
	}
	s.Sentinels = max(s.Sentinels, known.Sentinels)
	if known.RunID != o.RunID {
		return
	}
	if known.Origin != s.Origin {
		s.Replicas, s.FormerReplicas, s.Evicted = known.Replicas, known.FormerReplicas, known.Evicted
		s.ReplicaLostAt, s.OrphanedUntil, s.SeenAt = known.ReplicaLostAt, known.OrphanedUntil, known.SeenAt
		s.EvictedAt, s.EvictingSince = max(s.EvictedAt, known.EvictedAt), known.EvictingSince
	}
	if known.SeenAt > s.SeenAt {
		s.Commands = known.Commands
	}
}

// SinceLoss returns how long before it was seen the server last lost data, or MaxPause.
func (s *State) SinceLoss() time.Duration {
	return min(s.SeenAt-max(s.LostAt, s.StaleAt, s.EvictedAt), MaxPause)
}

// watchSlots makes another primary's loss this one's too, if slots may have come from there. One
// that has left the Cluster may have taken its data with it.
func (s *State) watchSlots(o *Observation) {
	if o.Slots == 0 || o.Slots == s.Slots {
		s.Primaries = cmp.Or(o.Primaries, s.Primaries)
		return
	}
	lostAt := o.PeerLostAt
	if o.Primaries < s.Primaries {
		lostAt = o.Now
	}
	// The margin keeps two primaries from passing one loss back and forth.
	if lostAt > s.LostAt+time.Second && o.Now-lostAt < MaxPause {
		s.LostAt, s.Restorable = lostAt, false
	}
	s.Slots, s.Primaries = o.Slots, o.Primaries
}

// guessEvictions judges a count that there is nothing to compare with. A server that has
// room has stopped evicting, but one that evicts any key may have taken the state itself.
func (s *State) guessEvictions(o *Observation) {
	if o.Evicted > 0 && CanEvict(o.Policy) && (o.NearlyFull || strings.HasPrefix(o.Policy, "allkeys-")) {
		s.EvictedAt, s.EvictingSince = o.Now, o.Now
	}
}

// CanEvict reports whether a maxmemory-policy can remove a lock.
func CanEvict(policy string) bool { return policy != "noeviction" }

// HasEvicted reports whether the counts show that a key may have been evicted since s. A reset
// of the counts hides that, unless the server is known to have had room all the while.
func (s *State) HasEvicted(evicted, commands int64, hadRoom bool) bool {
	if reset := evicted < s.Evicted || commands < s.Commands; reset {
		return evicted > 0 || CanEvict(s.Policy) && !hadRoom
	}
	return evicted > s.Evicted
}

func (s *State) watchEvictions(o *Observation) {
	if s.HasEvicted(o.Evicted, o.Commands, !o.NearlyFull && o.Now-s.SeenAt < failoverNewsDelay) {
		if o.Now-s.EvictedAt >= lease {
			s.EvictingSince = o.Now
		}
		s.EvictedAt = o.Now
	}
	s.Evicted, s.Commands = o.Evicted, o.Commands
}

func (s *State) watchReplicas(o *Observation) {
	var healthy []string
	lostAt := o.Now
	for _, r := range o.Replicas {
		// A replica that has stalled can be done without only where something else says
		// that this is still the primary: the Sentinels, or the Cluster's own majority.
		if r.Lag < stalledLag || s.Sentinels == 0 && !o.Cluster {
			healthy = append(healthy, r.Addr)
		} else {
			lostAt = o.Now - time.Second // it has been silent for at least so long: see stalledLag
		}
	}
	slices.Sort(healthy)
	isBack := func(addr string) bool { return slices.Contains(healthy, addr) }
	lost := slices.DeleteFunc(slices.Clone(s.Replicas), isBack)
	const most = 8
	former := append(slices.DeleteFunc(slices.Clone(s.FormerReplicas), isBack), lost...)
	s.Replicas, s.FormerReplicas = healthy, former[max(len(former)-most, 0):]
	if len(lost) > 0 {
		s.ReplicaLostAt, s.OrphanedUntil = lostAt, lostAt+lease
		if o.Now-s.SeenAt > idle {
			s.OrphanedUntil = o.Now + BriefPause
		}
	}
	if len(healthy) > 0 {
		s.OrphanedUntil = 0
	}
}

// watchSentinels counts those that reach the server. While half of them do, the others
// cannot elect a leader to replace it, so only a planned failover can; and then they say so.
func (s *State) watchSentinels(o *Observation) {
	s.Sentinels = max(s.Sentinels, o.Sentinels)
	var ages []time.Duration
	for _, h := range o.Hellos {
		if ages = append(ages, h.Age); slices.Contains(s.FormerReplicas, h.Primary) {
			s.DeposedAt = max(s.DeposedAt, o.Now-h.Age)
		}
	}
	if half := (s.Sentinels + 1) / 2; half > 0 && len(ages) >= half {
		slices.Sort(ages)
		s.ConfirmedAt = max(s.ConfirmedAt, o.Now-ages[half-1])
	}
}
