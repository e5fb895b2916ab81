package guard

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

const second = time.Second

// A scene is one server, and one client that has known it for an hour.
type scene struct {
	Observation
	stored, remembered *State
	settings           Settings
}

func newScene(setUp func(*scene)) *scene {
	s := &scene{Observation: Observation{Now: 1000 * time.Hour, Started: 900 * time.Hour, RunID: "first", ReplID: "stream", Policy: "noeviction"}}
	if setUp != nil {
		setUp(s)
	}
	s.look()
	s.Now += time.Hour
	s.look()
	return s
}

func (s *scene) look() {
	s.Commands += 10
	next := Next(s.stored, s.remembered, &s.Observation)
	if s.stored == nil || next.WorthSaving(s.stored) {
		s.stored = &next
	}
	s.remembered = &next
}

// watch looks twice a second for d.
func (s *scene) watch(d time.Duration) {
	for end := s.Now + d; s.Now < end; s.look() {
		s.Now += second / 2
	}
}

func (s *scene) restart(keepsState bool) {
	s.Now += second
	s.RunID, s.Started, s.ReplID, s.Evicted, s.Commands, s.Replicas = s.RunID+"'", s.Now, s.ReplID+"'", 0, 0, nil
	if !keepsState {
		s.stored = nil
	}
}

// promote makes a replica the server, d after the last write that it got.
func (s *scene) promote(state State, d time.Duration) {
	s.stored, s.Now = &state, state.SeenAt+d
	s.RunID, s.FormerReplID, s.ReplID, s.Replicas, s.Hellos, s.FullSyncs = "replica", s.ReplID, "new", nil, nil, 0
}

func (s *scene) forget() { s.remembered = nil }

func (s *scene) hear(primaries ...string) {
	s.Hellos = nil
	for _, primary := range primaries {
		s.Hellos = append(s.Hellos, Hello{Primary: primary})
	}
}

// verdict describes what is not allowed, with the pauses of a default lease and a TTL of an hour.
func (s *scene) verdict() string {
	v := s.remembered.Judge(s.Now, s.settings)
	var words []string
	add := func(applies bool, format string, args ...any) {
		if applies {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	short, long := v.PauseFor(lease).Round(second/2), v.PauseFor(time.Hour).Round(second/2)
	add(v.Stop != nil, "stop")
	add(v.Unsafe != nil, "unsafe")
	add(long > 0, "pause %v/%v", short, long)
	add(v.Restore, "restore")
	add(v.MaxRenewal > 0, "renew %v", v.MaxRenewal)
	add(v.Acks > 0, "acks %d", v.Acks)
	return cmp.Or(strings.Join(words, ", "), "grant")
}

func oneReplica(s *scene)  { s.Replicas = []Replica{{Addr: "r1"}} }
func twoReplicas(s *scene) { s.Replicas = []Replica{{Addr: "r1"}, {Addr: "r2"}} }
func watched(s *scene)     { oneReplica(s); s.Sentinels = 3 }
func watchedTwo(s *scene)  { twoReplicas(s); s.Sentinels = 3 }
func cluster(s *scene)     { oneReplica(s); s.Cluster = true }
func slots(s *scene)       { s.Cluster, s.Slots, s.Primaries = true, 1, 3 }
func durable(s *scene)     { s.Durable = true }
func evicting(s *scene)    { s.Policy, s.Evicted = "volatile-lru", 5 }

func TestVerdicts(t *testing.T) {
	const afterLoss = "pause 15s/2m0s, restore"
	for name, c := range map[string]struct {
		setUp, event func(*scene)
		want         string
	}{
		"nothing happens":          {nil, func(*scene) {}, "grant"},
		"first use":                {nil, func(s *scene) { s.stored = nil; s.forget() }, "pause 3s/3s, restore"},
		"restart, unwitnessed":     {nil, func(s *scene) { s.restart(false); s.forget() }, "pause 3s/3s, restore"},
		"restart, witnessed":       {nil, func(s *scene) { s.restart(false) }, afterLoss},
		"restart, in snapshot":     {nil, func(s *scene) { s.restart(true); s.forget() }, afterLoss},
		"slots move":               {slots, func(s *scene) { s.Slots, s.PeerLostAt = 2, s.Now-MaxPause }, "grant"},
		"slots come from a loss":   {slots, func(s *scene) { s.Slots, s.PeerLostAt = 2, s.Now-5*second }, "pause 10s/1m55s"},
		"slots come from the dead": {slots, func(s *scene) { s.Slots, s.Primaries = 2, 2 }, "pause 15s/2m0s"},
		"another takes its slots":  {slots, func(s *scene) { s.Primaries = 2 }, "grant"},
		"promotion long ago": {oneReplica, func(s *scene) {
			s.promote(*s.stored, time.Hour)
			s.Replicas, s.FullSyncs, s.FollowedFor = []Replica{{Addr: "old"}}, 1, 30*second
		}, "pause 0s/1m30s, acks 1"},
		"promotion, nearly full": {func(s *scene) { oneReplica(s); s.Policy = "volatile-lru" }, func(s *scene) {
			s.promote(*s.stored, second)
			s.NearlyFull = true
		}, "pause 15s/2m0s"},
		"reset while nobody looked": {evicting, func(s *scene) { s.Now, s.Evicted, s.Commands = s.Now+time.Minute, 0, 0 }, "pause 15s/2m0s"},
		"swap, unwitnessed":         {nil, func(s *scene) { s.Swaps++; s.forget() }, "pause 3s/3s, restore"},
		"swap, witnessed": {nil, func(s *scene) {
			s.Swaps, s.stored.Origin, s.remembered = 1, "other", new(*s.remembered)
			s.remembered.Origin = "own"
		}, afterLoss},
		"swap of other databases": {nil, func(s *scene) { s.Swaps++ }, "grant"},
		"restart from a backup":   {durable, func(s *scene) { s.Now += time.Hour; s.restart(true); s.forget() }, "pause 3s/3s, restore"},
		"restart, slow load":      {nil, func(s *scene) { s.restart(true); s.Now += 18 * second }, afterLoss},
		"restart, a while ago":    {nil, func(s *scene) { s.restart(false); s.Now += time.Minute }, "pause 3s/1m0s, restore"},
		"restart, long ago":       {nil, func(s *scene) { s.restart(true); s.Now += time.Hour }, "grant"},
		"restart, 15 s later":     {nil, func(s *scene) { s.restart(false); s.look(); s.watch(lease) }, "pause 0s/1m45s"},
		"restart, grace given":    {nil, func(s *scene) { s.restart(false); s.settings.RestartGrace = new(5 * second) }, "pause 5s/5s, restore"},
		"restart, grace zero":     {nil, func(s *scene) { s.restart(false); s.settings.RestartGrace = new(0 * second) }, "grant"},
		"restart, durable":        {durable, func(s *scene) { s.restart(true) }, "grant"},
		"restart, disk lost":      {durable, func(s *scene) { s.restart(false) }, afterLoss},
		"restart, now durable":    {nil, func(s *scene) { s.restart(true); s.Durable = true }, afterLoss},
		"restart, was durable":    {durable, func(s *scene) { s.Durable = false; s.look(); s.restart(true); s.Durable = true }, afterLoss},
		"witness in time":         {nil, func(s *scene) { lateWitness(s, second) }, "pause 14s/1m59s, restore"},
		"witness after a grant":   {nil, func(s *scene) { lateWitness(s, 5*second) }, "pause 10s/1m55s"},
		"state deleted":           {nil, func(s *scene) { s.stored = nil }, afterLoss},
		"flush, unwitnessed":      {nil, func(s *scene) { s.stored, s.Flushed = nil, true; s.forget() }, afterLoss},
		"old server swapped in":   {nil, func(s *scene) { s.stored, s.RunID = nil, "other" }, afterLoss},
		"clock goes back":         {nil, func(s *scene) { s.stored = nil; s.look(); s.Now -= time.Hour; s.look(); s.watch(MaxPause) }, "grant"},

		"eviction":                 {evicting, func(s *scene) { s.Evicted++ }, "pause 15s/2m0s"},
		"eviction, unseen a while": {evicting, func(s *scene) { s.Evicted++; s.Now += 70 * second; s.forget() }, "pause 15s/2m0s"},
		"eviction goes on":         {evicting, func(s *scene) { s.Evicted++; s.look(); s.watch(3 * second); s.Evicted++ }, "unsafe, pause 15s/2m0s"},
		"eviction after a reset":   {evicting, func(s *scene) { s.Evicted = 1 }, "pause 15s/2m0s"},
		"the same count, reset":    {evicting, func(s *scene) { s.Commands = 0 }, "pause 15s/2m0s"},
		"reset, and no eviction":   {evicting, func(s *scene) { s.Evicted, s.Commands = 0, 0 }, "grant"},
		"state evicted":            {evicting, func(s *scene) { s.stored, s.Policy = nil, "allkeys-lru"; s.forget() }, "pause 15s/2m0s"},

		"replica":                    {oneReplica, func(*scene) {}, "acks 1"},
		"replicas":                   {twoReplicas, func(*scene) {}, "acks 1"},
		"replicas, under Sentinel":   {watchedTwo, func(*scene) {}, "acks 2"},
		"replicas, demanded":         {oneReplica, func(s *scene) { s.Replicas, s.settings.Replicas = nil, new(2) }, "acks 2"},
		"replica just lost":          {oneReplica, func(s *scene) { s.Replicas = nil }, "stop, pause 15s/15s, renew 2s"},
		"replica lost":               {oneReplica, func(s *scene) { s.Replicas = nil; s.look(); s.watch(5 * second) }, "pause 10s/10s, renew 5s"},
		"replica lost for good":      {oneReplica, func(s *scene) { s.Replicas = nil; s.look(); s.watch(lease) }, "grant"},
		"replica lost while idle":    {oneReplica, func(s *scene) { s.Replicas = nil; s.Now += time.Hour; s.look(); s.watch(BriefPause) }, "grant"},
		"replica back":               {oneReplica, func(s *scene) { s.Replicas = nil; s.look(); oneReplica(s) }, "acks 1"},
		"replica stalls, unwatched":  {oneReplica, func(s *scene) { s.Replicas[0].Lag = 9 * second }, "acks 1"},
		"replica stalls, in Cluster": {cluster, func(s *scene) { s.Replicas[0].Lag = stalledLag; s.look(); s.watch(lease) }, "grant"},
		"replica stalls, confirmed":  {watched, func(s *scene) { s.Replicas[0].Lag = stalledLag; s.hear("me", "me"); s.look(); s.watch(lease) }, "grant"},
		"cut off":                    {watched, func(s *scene) { s.Replicas = nil; s.watch(time.Hour) }, "stop"},
		"cut off with one Sentinel":  {watched, func(s *scene) { s.Replicas = nil; s.hear("me"); s.watch(time.Hour); s.forget() }, "stop"},
		"cut off, then flushed":      {watched, func(s *scene) { s.Replicas, s.Sentinels = nil, 0; s.watch(lease); s.stored = nil; s.watch(time.Hour) }, "stop"},
		"deposed":                    {watched, func(s *scene) { s.Replicas = nil; s.hear("me", "me", "r1"); s.watch(time.Minute) }, "stop"},
		"one of two lost":            {watchedTwo, func(s *scene) { oneReplica(s); s.hear("me", "me") }, "stop, acks 1"},
		"one of two lost, confirmed": {watchedTwo, func(s *scene) { oneReplica(s); s.hear("me", "me"); s.look(); s.watch(failoverNewsDelay) }, "acks 1"},
		"one of two promoted":        {watchedTwo, func(s *scene) { oneReplica(s); s.hear("r2", "r2"); s.look(); s.watch(failoverNewsDelay) }, "stop, acks 1"},

		"promoted in step":        {watched, func(s *scene) { s.promote(*s.stored, second) }, "grant"},
		"promoted after a crash":  {oneReplica, func(s *scene) { s.promote(*s.stored, 6*second) }, "pause 6s/6s, restore"},
		"promoted when stale":     {oneReplica, func(s *scene) { s.promote(*s.stored, 20*second); s.forget() }, afterLoss},
		"promoted, never seen":    {nil, func(s *scene) { s.promote(*s.remembered, second) }, afterLoss},
		"promoted, one of two":    {twoReplicas, func(s *scene) { s.promote(*s.stored, second) }, "pause 15s/15s, restore"},
		"promoted, clock behind":  {oneReplica, func(s *scene) { s.promote(*s.stored, -time.Minute) }, afterLoss},
		"promoted, primary joins": {cluster, func(s *scene) { s.promote(*s.stored, time.Hour); oneReplica(s) }, "acks 1"},
		"slot moved":              {cluster, func(s *scene) { s.RunID, s.ReplID = "other", "other"; s.Now += time.Hour; s.forget() }, "acks 1"},
	} {
		s := newScene(c.setUp)
		c.event(s)
		if s.look(); s.verdict() != c.want {
			t.Errorf("%s: got %q, want %q", name, s.verdict(), c.want)
		}
	}
}

// lateWitness has a stranger see the server first after an empty restart.
func lateWitness(s *scene, after time.Duration) {
	witness := s.remembered
	s.restart(false)
	s.forget()
	s.look()
	s.Now, s.remembered = s.Now+after, witness
}

// The link to the only replica fails, and at a random time later that is promoted. Whatever
// the old primary has let a holder of a default lease count on must be over before a grant.
func TestPromotedReplicaOutwaitsWhatItMissed(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := newScene([]func(*scene){oneReplica, watched, cluster}[seed%3])
		replicated, stalls := *s.stored, random.IntN(2) == 0
		var countedOn Time
		cut := s.Now
		for range random.IntN(80) {
			s.Now += time.Duration(random.Int64N(int64(second)))
			if s.hear("me", "me", "me"); stalls {
				s.Replicas[0].Lag = (s.Now - cut).Truncate(second)
			} else {
				s.Replicas = nil
			}
			s.look()
			if v := s.remembered.Judge(s.Now, Settings{}); v.Stop == nil && v.Acks == 0 {
				countedOn = max(countedOn, s.Now+cmp.Or(v.MaxRenewal, lease))
			}
		}
		s.promote(replicated, s.Now-cut+time.Duration(random.Int64N(int64(3*second))))
		s.forget()
		s.look()
		if v := s.remembered.Judge(s.Now, Settings{}); s.Now+v.PauseFor(second) < countedOn {
			t.Fatalf("seed %d: it grants %v before a hold ends", seed, countedOn-s.Now-v.PauseFor(second))
		}
	}
}
