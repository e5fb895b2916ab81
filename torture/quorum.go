package main

import (
	"strings"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

// startQuorum is three independent servers. Each client has its own link to each,
// so clients also disagree on the servers' order.
func startQuorum(t testenv.T) stage {
	servers := make([]standalone, 3)
	for i := range servers {
		s := &servers[i]
		s.Redis = testenv.StartRedis(t)
		for client := range s.links {
			s.links[client] = testenv.StartProxy(t, s.Addr)
		}
	}
	linksOf := func(client int) (links []*testenv.Proxy) {
		for _, s := range servers {
			links = append(links, s.links[client])
		}
		return links
	}
	url := func(client int) string {
		var addrs []string
		for _, link := range linksOf(client) {
			addrs = append(addrs, link.Addr)
		}
		return "redis+quorum://" + strings.Join(addrs, ",")
	}
	cut := func(rng dice, links []*testenv.Proxy) {
		for _, link := range links {
			link.Blackhole()
		}
		rng.sleep(300*time.Millisecond, 2*shortLease)
		for _, link := range links {
			link.Heal()
		}
	}
	return stage{url: url, storeFaults: append(redisFaults(func(r *run, rng dice) (*testenv.Redis, *testenv.Proxy) {
		s := pick(rng, servers)
		return s.Redis, s.links[r.victim(rng)]
	}),
		fault{"restart", func(r *run, rng dice) { r.restartEmpty(pick(rng, servers).Redis) }},
		fault{"replace", func(r *run, rng dice) { servers[rng.IntN(len(servers))].replace(r) }},
		fault{"crash", func(_ *run, rng dice) {
			s := pick(rng, servers)
			s.Kill()
			rng.sleep(time.Second, 2*shortLease)
			s.Start()
		}},
		fault{"cut-server", func(_ *run, rng dice) {
			s := pick(rng, servers)
			cut(rng, s.links[:])
		}},
		fault{"cut-majority", func(r *run, rng dice) {
			links := linksOf(r.victim(rng))
			rng.Shuffle(len(links), func(i, j int) { links[i], links[j] = links[j], links[i] })
			cut(rng, links[1:])
		}},
		fault{"cut-all", func(r *run, rng dice) { cut(rng, linksOf(r.victim(rng))) }},
	)}
}
