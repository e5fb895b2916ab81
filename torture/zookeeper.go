package main

import (
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

// ensemble is three ZooKeeper servers, to each of which each client has a link of its own.
type ensemble struct {
	*testenv.Ensemble
	links [clientCount][]*testenv.Proxy
}

func startZooKeeper(t testenv.T) stage {
	e := &ensemble{Ensemble: testenv.StartEnsemble(t)}
	var addrs [clientCount][]string
	for client := range clientCount {
		for _, server := range e.Servers {
			link := testenv.StartProxy(t, server.Addr)
			e.links[client], addrs[client] = append(e.links[client], link), append(addrs[client], link.Addr)
		}
	}
	return stage{
		url:         func(client int) string { return testenv.ZooKeeperURL("/baton", addrs[client]...) },
		storeFaults: append(e.serverFaults(), e.linkFaults()...),
	}
}

// serverFaults each end with every server serving. A server keeps its data, as ZooKeeper demands.
func (e *ensemble) serverFaults() []fault {
	// onServer harms the leader or a follower, for less or more than its peers and its clients' sessions wait.
	onServer := func(name string, harm, heal func(*testenv.ZooKeeper)) []fault {
		inject := func(rng dice, server *testenv.ZooKeeper) {
			harm(server)
			rng.sleep(300*time.Millisecond, 2*shortLease)
			heal(server)
			e.AwaitServing()
		}
		return []fault{
			{name + "-leader", func(_ *run, rng dice) { inject(rng, e.Leader()) }},
			{name + "-follower", func(_ *run, rng dice) { inject(rng, pick(rng, e.Followers())) }},
		}
	}
	faults := []fault{{"crash-majority", func(_ *run, rng dice) {
		crashed := append(e.Followers()[:1+rng.IntN(2)], e.Leader())
		for _, server := range crashed {
			server.Kill()
		}
		rng.sleep(0, shortLease)
		for _, server := range crashed {
			server.Start()
		}
		e.AwaitServing()
	}}}
	faults = append(faults, onServer("crash", (*testenv.ZooKeeper).Kill, (*testenv.ZooKeeper).Start)...)
	faults = append(faults, onServer("freeze", (*testenv.ZooKeeper).Freeze, (*testenv.ZooKeeper).Thaw)...)
	return append(faults, onServer("isolate", e.Isolate, func(*testenv.ZooKeeper) { e.Heal() })...)
}

// linkFaults hit all the links of one client, since it may be using any.
func (e *ensemble) linkFaults() []fault {
	onLinks := func(name string, harm func(dice, *testenv.Proxy), longest time.Duration) fault {
		return fault{name, func(r *run, rng dice) {
			links := e.links[r.victim(rng)]
			for _, link := range links {
				harm(rng, link)
			}
			rng.sleep(300*time.Millisecond, longest)
			for _, link := range links {
				link.SetLatency(0)
				link.Heal()
			}
		}}
	}
	// A create's path ends where the server adds the number, and the length of the data follows.
	create := testenv.Containing("torture:", "lock-\x00")
	anyRequest := testenv.Containing("torture:")
	return []fault{
		onLinks("cut", func(_ dice, link *testenv.Proxy) { link.Blackhole() }, 2*shortLease),
		onLinks("refuse", func(_ dice, link *testenv.Proxy) { link.Refuse() }, shortLease),
		onLinks("latency", func(rng dice, link *testenv.Proxy) {
			link.SetLatency(rng.between(5*time.Millisecond, 200*time.Millisecond))
		}, shortLease),
		onLinks("drop-reply", func(_ dice, link *testenv.Proxy) {
			link.DropReply(create)
			link.DropReply(anyRequest)
		}, time.Second),
		onLinks("swallow-reply", func(_ dice, link *testenv.Proxy) { link.SwallowReply(anyRequest) }, time.Second),
	}
}
