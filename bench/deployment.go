package main

import (
	"context"
	"fmt"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

// deployment is the running servers of one contender in one row.
type deployment struct {
	title   string
	addrs   []string                      // where clients connect
	usedCPU func() (time.Duration, error) // by all the servers, since they started
	direct  map[string]string             // of a Cluster: the way round the proxy that each node announces
	redises []*testenv.Redis
	scratch string // a directory for the clients
	inJava  bool   // the servers are slow until their code is compiled
}

// redisDeployment is servers that clients reach at addrs.
func redisDeployment(title string, addrs []string, servers ...*testenv.Redis) deployment {
	return deployment{
		title:   fmt.Sprintf(title, servers[0].Info("redis_version")),
		addrs:   addrs,
		redises: servers,
		usedCPU: func() (total time.Duration, err error) {
			for _, server := range servers {
				used, err := redisCPU(server)
				if err != nil {
					return 0, err
				}
				total += used
			}
			return total, nil
		},
	}
}

// scriptTime returns how long the Redis servers have spent in scripts, and in the INFO with which baton observes them.
func (d deployment) scriptTime() (total time.Duration) {
	for _, server := range d.redises {
		stats := server.Client().InfoMap(context.Background(), "commandstats")
		for _, command := range []string{"evalsha", "eval", "info"} {
			var calls, micros int64
			_, _ = fmt.Sscanf(stats.Item("Commandstats", "cmdstat_"+command), "calls=%d,usec=%d", &calls, &micros) // zero if it was never called
			total += time.Duration(micros) * time.Microsecond
		}
	}
	return total
}

func oneRedis(env testenv.T) deployment {
	server := testenv.StartRedis(env)
	return redisDeployment("One Redis %s, on loopback", []string{server.Addr}, server)
}

// evictingRedis may evict, as managed services do by default, but has room.
func evictingRedis(env testenv.T) deployment {
	server := testenv.StartRedis(env, "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru")
	return redisDeployment("One Redis %s with volatile-lru, on loopback", []string{server.Addr}, server)
}

// jittery puts a lone server 2 ms away, give or take half of that.
func jittery(env testenv.T) deployment {
	d := oneRedis(env)
	link := testenv.StartProxy(env, d.addrs[0])
	link.SetLatency(time.Millisecond / 2)
	link.SetJitter(time.Millisecond)
	d.title += ", behind a proxy in the clients' process that adds 2 ms to a round trip"
	d.addrs = []string{link.Addr}
	return d
}

func replicatedRedis(env testenv.T) deployment {
	server := testenv.StartRedis(env)
	return redisDeployment("Redis %s with one replica, on loopback", []string{server.Addr}, server, testenv.StartReplica(env, server.Addr))
}

func redisCluster(env testenv.T) deployment {
	cluster := testenv.StartCluster(env, 3, 0)
	d := redisDeployment("A Cluster of three primaries of Redis %s, on loopback", cluster.Addrs(),
		cluster.Nodes[0].Redis, cluster.Nodes[1].Redis, cluster.Nodes[2].Redis)
	d.direct = map[string]string{}
	for _, node := range cluster.Nodes {
		d.direct[node.Proxy.Addr] = node.Addr
	}
	return d
}

func threeRedises(env testenv.T) deployment {
	a, b, c := testenv.StartRedis(env), testenv.StartRedis(env), testenv.StartRedis(env)
	return redisDeployment("Three independent servers of Redis %s, on loopback", []string{a.Addr, b.Addr, c.Addr}, a, b, c)
}

// directory has a directory as its address.
func directory(env testenv.T) deployment {
	return deployment{title: "A directory on the local disk", addrs: []string{env.TempDir()}, usedCPU: func() (time.Duration, error) { return 0, nil }}
}

func redisCPU(server *testenv.Redis) (time.Duration, error) {
	info := server.Client().InfoMap(context.Background(), "cpu")
	if err := info.Err(); err != nil {
		return 0, err
	}
	return time.ParseDuration(info.Item("CPU", "used_cpu_sys") + "s" + info.Item("CPU", "used_cpu_user") + "s")
}
