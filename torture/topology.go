package main

import (
	"net/url"
	"slices"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

// A topology is a kind of store to torture.
type topology struct {
	modes   []driver.Mode // those it supports; poolName favours the last
	ordered bool          // it serves waiters in order
	start   func(testenv.T) stage
}

// A stage is a started topology.
type stage struct {
	url         func(client int) string
	storeFaults []fault
}

var allModes = []driver.Mode{driver.Exclusive, driver.Shared, driver.Permit}

var topologies = map[string]topology{
	"file":       {allModes, true, startFile},
	"standalone": {allModes, true, startStandalone},
	"replica":    {allModes, true, startReplica},
	"sentinel":   {allModes, true, func(t testenv.T) stage { return startSentinel(t, 1) }},
	"sentinel2":  {allModes, true, func(t testenv.T) stage { return startSentinel(t, 2) }},
	"quorum":     {[]driver.Mode{driver.Exclusive}, false, startQuorum},
	"cluster":    {allModes, true, startCluster},
	"redisson":   {[]driver.Mode{driver.Exclusive, driver.Shared}, false, startRedisson},
	"postgres":   {allModes, true, startPostgres},
	"zookeeper":  {allModes, true, startZooKeeper},
}

// given is a store that someone else runs, and that therefore suffers no faults.
func given(url string) topology {
	return topology{allModes, false, func(testenv.T) stage { return stage{url: forAll(url)} }}
}

func forAll(url string) func(int) string { return func(int) string { return url } }

func startFile(t testenv.T) stage {
	return stage{url: forAll((&url.URL{Scheme: "file", Path: t.TempDir()}).String())}
}

func startStandalone(t testenv.T) stage {
	s := standalone{Redis: testenv.StartRedis(t)}
	for i := range s.links {
		s.links[i] = testenv.StartProxy(t, s.Addr)
	}
	return stage{
		url: func(client int) string { return s.links[client].URL() },
		storeFaults: slices.Concat(s.faults(), redisFaults(func(r *run, rng dice) (*testenv.Redis, *testenv.Proxy) {
			return s.Redis, s.links[r.victim(rng)]
		})),
	}
}

func startRedisson(t testenv.T) stage {
	s := startStandalone(t)
	return stage{func(client int) string { return withParams(s.url(client), "layout=redisson") }, s.storeFaults}
}

func startSentinel(t testenv.T, replicas int) stage {
	s := testenv.StartSentinel(t, replicas)
	set := replicated{&s.Deployment, replicas, func(dice) shard {
		return shard{s.Primary, s.AwaitFailover, func() { askForFailover(t, s) }}
	}}
	return stage{forAll(s.URL()), set.faults()}
}

func startCluster(t testenv.T) stage {
	c := testenv.StartCluster(t, 3, 1)
	c.FailFast()
	anySlot := func(rng dice) int { return c.Slot("baton:" + pick(rng, names)) }
	set := replicated{&c.Deployment, 1, func(rng dice) shard {
		slot := anySlot(rng)
		return shard{
			primary:       func() *testenv.Node { return c.Primary(slot) },
			awaitFailover: func(old *testenv.Node) *testenv.Node { return c.AwaitFailover(slot, old) },
			failover:      func() { c.Failover(slot) },
		}
	}}
	move := fault{"move-slot", func(_ *run, rng dice) { moveSlot(c, anySlot(rng), rng) }}
	return stage{forAll(c.URL()), set.faults(move)}
}
