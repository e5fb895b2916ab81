package testenv

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// MasterName is the name under which a [Sentinel] deployment's primary is monitored.
const MasterName = "main"

const (
	sentinelCount  = 3
	sentinelQuorum = 2
	sentinelConfig = `sentinel monitor %[1]s %[2]s %[3]d %[4]d
sentinel down-after-milliseconds %[1]s 1500
sentinel failover-timeout %[1]s 3000
sentinel announce-ip %[2]s
`
)

// Sentinel is one primary and its replicas under three sentinels, which fail over about two seconds after a fault.
type Sentinel struct {
	Deployment
	Sentinels []*Redis
}

// StartSentinel starts a deployment and waits until it could fail over. args go to every data server.
func StartSentinel(t T, replicas int, args ...string) *Sentinel {
	t.Helper()
	s := &Sentinel{Deployment: Deployment{t: t}}
	primary := s.addNode(ReservePort(t), "", args)
	primary.Start()
	for range replicas {
		s.addNode(ReservePort(t), replicaOf(primary.Proxy.Addr), args).Start()
	}
	config := fmt.Sprintf(sentinelConfig, MasterName, loopback, primary.Proxy.port, sentinelQuorum)
	if password := primary.client.Options().Password; password != "" {
		config += fmt.Sprintf("sentinel auth-pass %s %q\n", MasterName, password)
	}
	for range sentinelCount {
		sentinel := newRedis(t, ReservePort(t), config, append(connectFrom(s.newSource()), "--sentinel", "--protected-mode", "no")...)
		sentinel.Start()
		if !isRedis6() {
			sentinel.do("sentinel", "debug", "info-period", 500, "publish-period", 500, "ask-period", 200, "tilt-period", 1000)
		}
		s.Sentinels = append(s.Sentinels, sentinel)
	}
	for _, replica := range s.Nodes[1:] {
		replica.awaitReplicating()
	}
	for _, sentinel := range s.Sentinels {
		Eventually(t, startTimeout, "sentinel "+sentinel.Addr+" to know its peers", func() bool {
			view := sentinel.sentinelView()
			return view["num-slaves"] == strconv.Itoa(replicas) && view["num-other-sentinels"] == strconv.Itoa(sentinelCount-1)
		})
	}
	return s
}

// Addrs returns the sentinels' addresses.
func (s *Sentinel) Addrs() []string {
	var addrs []string
	for _, sentinel := range s.Sentinels {
		addrs = append(addrs, sentinel.Addr)
	}
	return addrs
}

// URL returns the deployment's store URL.
func (s *Sentinel) URL() string {
	return "redis+sentinel://" + strings.Join(s.Addrs(), ",") + "/" + MasterName
}

// Primary returns the node that the running sentinels call primary, once they agree. It may be down.
func (s *Sentinel) Primary() *Node {
	s.t.Helper()
	var primary *Node
	Eventually(s.t, startTimeout, "the sentinels to agree on a primary", func() bool {
		named := map[*Node]bool{}
		for _, sentinel := range s.Sentinels {
			if view := sentinel.sentinelView(); len(view) > 0 {
				primary = s.nodeAnnouncing(net.JoinHostPort(view["ip"], view["port"]))
				named[primary] = true
			}
		}
		return len(named) == 1 && primary != nil
	})
	return primary
}

// AwaitFailover waits until the sentinels have replaced old, and returns its successor.
func (s *Sentinel) AwaitFailover(old *Node) *Node {
	s.t.Helper()
	Eventually(s.t, startTimeout, "the sentinels to replace "+old.Addr, func() bool { return s.Primary() != old })
	return s.Primary()
}

// Failover runs a planned failover and returns the new primary. The old one learns of it a little later.
func (s *Sentinel) Failover() *Node {
	s.t.Helper()
	old := s.Primary()
	// The command is refused until the sentinel has fresh news of a replica.
	Eventually(s.t, startTimeout, "a sentinel to accept SENTINEL FAILOVER", func() bool {
		return s.Sentinels[0].client.Do(context.Background(), "sentinel", "failover", MasterName).Err() == nil
	})
	return s.AwaitFailover(old)
}

// sentinelView returns what a sentinel knows of the primary, or nothing if it does not answer.
func (r *Redis) sentinelView() map[string]string {
	if !r.running.Load() {
		return nil
	}
	cmd := redis.NewMapStringStringCmd(context.Background(), "sentinel", "master", MasterName)
	_ = r.client.Process(context.Background(), cmd)
	return cmd.Val()
}
