package main

import (
	"context"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

// deployment is the running servers of one contender in one row.
type deployment struct {
	title   string
	addrs   []string                      // where clients connect
	usedCPU func() (time.Duration, error) // by all the servers, since they started
	inJava  bool                          // the servers are slow until their code is compiled
}

func oneRedis(env testenv.T) deployment {
	server := testenv.StartRedis(env)
	return deployment{
		title:   "One Redis " + server.Info("redis_version") + ", on loopback",
		addrs:   []string{server.Addr},
		usedCPU: func() (time.Duration, error) { return redisCPU(server) },
	}
}

func threeRedises(env testenv.T) deployment {
	servers := []*testenv.Redis{testenv.StartRedis(env), testenv.StartRedis(env), testenv.StartRedis(env)}
	return deployment{
		title: "Three independent servers of Redis " + servers[0].Info("redis_version") + ", on loopback",
		addrs: []string{servers[0].Addr, servers[1].Addr, servers[2].Addr},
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

func redisCPU(server *testenv.Redis) (time.Duration, error) {
	info := server.Client().InfoMap(context.Background(), "cpu")
	if err := info.Err(); err != nil {
		return 0, err
	}
	return time.ParseDuration(info.Item("CPU", "used_cpu_sys") + "s" + info.Item("CPU", "used_cpu_user") + "s")
}
