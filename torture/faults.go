package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

// A fault does its harm, heals it, and returns.
//
// The faults stay within what baton promises. No clock jumps, no key is changed by
// hand, and no forced release is immediate or meets a TTL hold. A restart always
// has a witness: of the four clients, at most one is cut off or respawned by the
// fault, one paused or dead, and one too young to have known the server. No client is
// kept on a deposed primary, and a primary fails only when its replicas have caught up
// with the fault before.
type fault struct {
	name   string
	inject func(*run, dice)
}

var clientFaults = []fault{
	{"pause", func(r *run, rng dice) { r.pause(rng, rng.between(50*time.Millisecond, time.Second)) }},
	{"long-pause", func(r *run, rng dice) {
		lease := pick(rng, []time.Duration{shortLease, shortLease, shortLease, driver.DefaultLease})
		r.pause(rng, rng.between(lease, lease+time.Second))
	}},
	{"kill", func(r *run, rng dice) {
		i := r.victim(rng)
		r.faulted[i].Lock()
		defer r.faulted[i].Unlock()
		r.respawn(i)
	}},
}

// victim picks a client that is likely to hold a lock.
func (r *run) victim(rng dice) int { return r.history.lastHolder(pick(rng, names)) }

func (r *run) pause(rng dice, d time.Duration) {
	i := r.victim(rng)
	r.faulted[i].Lock()
	defer r.faulted[i].Unlock()
	p := r.clients[i]
	p.Freeze()
	time.Sleep(d)
	p.Thaw()
}

func (r *run) command(server *testenv.Redis, args ...any) {
	if err := server.Client().Do(context.Background(), args...).Err(); err != nil {
		r.t.Fatalf("%v on %s: %v", args, server.Addr, err)
	}
}

// restartEmpty restarts a server without the snapshot that it may have.
func (r *run) restartEmpty(server *testenv.Redis) {
	server.Kill()
	if err := os.Remove(filepath.Join(server.Dir, "dump.rdb")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.t.Fatalf("%v", err)
	}
	server.Start()
}

// redisFaults are the faults of any Redis. target picks a primary, and a proxy
// through which clients reach it.
func redisFaults(target func(*run, dice) (*testenv.Redis, *testenv.Proxy)) []fault {
	onServer := func(name string, inject func(*run, dice, *testenv.Redis)) fault {
		return fault{name, func(r *run, rng dice) {
			server, _ := target(r, rng)
			inject(r, rng, server)
		}}
	}
	onLink := func(name string, inject func(dice, *testenv.Proxy)) fault {
		return fault{name, func(r *run, rng dice) {
			_, link := target(r, rng)
			inject(rng, link)
		}}
	}
	script := testenv.Containing("evalsha")
	onRequests := func(name string, arm func(*testenv.Proxy, testenv.Match) *testenv.Fault) fault {
		return onLink(name, func(rng dice, link *testenv.Proxy) {
			for range 8 {
				arm(link, script)
				rng.sleep(0, 200*time.Millisecond)
			}
		})
	}
	return []fault{
		onRequests("drop-reply", (*testenv.Proxy).DropReply),
		onRequests("swallow-reply", (*testenv.Proxy).SwallowReply),
		onRequests("duplicate", (*testenv.Proxy).DuplicateRequest),
		onLink("delay-request", func(rng dice, link *testenv.Proxy) {
			held := link.HoldRequest(script)
			rng.sleep(500*time.Millisecond, 5*time.Second)
			if held.Fired() { // if not, the request that it catches later is lost
				held.Deliver()
			}
		}),
		onLink("latency", func(rng dice, link *testenv.Proxy) {
			link.SetLatency(rng.between(5*time.Millisecond, 200*time.Millisecond))
			rng.sleep(time.Second, 3*time.Second)
			link.SetLatency(0)
		}),
		onLink("cut", func(rng dice, link *testenv.Proxy) {
			link.Blackhole()
			rng.sleep(300*time.Millisecond, 2*shortLease)
			link.Heal()
		}),
		onLink("refuse", func(rng dice, link *testenv.Proxy) {
			link.Refuse()
			rng.sleep(0, time.Second)
			link.Heal()
		}),
		onLink("swallow-messages", func(rng dice, link *testenv.Proxy) {
			link.SwallowMessages(true)
			rng.sleep(time.Second, 3*time.Second)
			link.SwallowMessages(false)
		}),
		onServer("flush-scripts", func(r *run, _ dice, server *testenv.Redis) { r.command(server, "script", "flush") }),
		onServer("flush", func(r *run, _ dice, server *testenv.Redis) { r.command(server, "flushall") }),
		onServer("kill-subscribers", func(r *run, _ dice, server *testenv.Redis) {
			r.command(server, "client", "kill", "type", "pubsub")
		}),
		onServer("freeze", func(_ *run, rng dice, server *testenv.Redis) {
			server.Freeze()
			rng.sleep(200*time.Millisecond, 4*time.Second)
			server.Thaw()
		}),
		onServer("memory-full", func(r *run, rng dice, server *testenv.Redis) { r.squeeze(rng, server, "noeviction") }),
		onServer("evict", func(r *run, rng dice, server *testenv.Redis) {
			r.squeeze(rng, server, pick(rng, []string{"allkeys-random", "volatile-lru"}))
		}),
	}
}

// squeeze gives a server a policy with room to spare, and then for a while no room.
func (r *run) squeeze(rng dice, server *testenv.Redis, policy string) {
	r.command(server, "config", "set", "maxmemory-policy", policy)
	r.command(server, "config", "set", "maxmemory", "256mb")
	time.Sleep(time.Second)
	r.command(server, "config", "set", "maxmemory", "1")
	rng.sleep(10*time.Millisecond, 2*time.Second)
	r.command(server, "config", "set", "maxmemory", "256mb")
}

// standalone is one server, to which each client has a link of its own.
type standalone struct {
	*testenv.Redis
	links [clientCount]*testenv.Proxy
}

// replace puts an empty server at the same address, while the old connections stay open and
// silent. A new client gets there first, and nothing tells it that there was another.
func (s *standalone) replace(r *run) {
	for _, link := range s.links {
		link.Blackhole()
		link.Silence()
	}
	r.restartEmpty(s.Redis)
	for _, link := range s.links {
		link.Heal()
	}
	r.bringStranger()
}

func (s *standalone) faults() []fault {
	return []fault{
		{"restart", func(r *run, _ dice) { r.restartEmpty(s.Redis) }},
		{"restart-stale", func(r *run, rng dice) {
			r.rollBack(func() {
				r.command(s.Redis, "save")
				rng.sleep(100*time.Millisecond, 3*time.Second)
				s.Restart()
			})
		}},
		{"replace", func(r *run, _ dice) { s.replace(r) }},
		// The holder cannot put its claim back, so only the guard keeps others out.
		{"restart-cut", func(r *run, rng dice) {
			link := s.links[r.history.lastHolder(longName)]
			link.Blackhole()
			r.restartEmpty(s.Redis)
			rng.sleep(5*time.Second, 7*time.Second)
			link.Heal()
		}},
	}
}
