package testenv

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

const (
	slotCount = 16384
	busOffset = 10000 // from a node's port to that of its bus

	// Node timeouts, in ms. Nodes ping at half of it, so a cluster forms under the short one.
	shortTimeout, steadyTimeout = 1500, 15000
)

// Cluster is a Redis Cluster. It needs three primaries to fail over unasked: see also [Cluster.FailFast].
type Cluster struct {
	Deployment
}

// StartCluster starts a cluster and waits until every node serves it. Nodes lists the first primaries, which share
// the slots evenly, and then their replicas. args go to every node.
func StartCluster(t T, primaries, replicasEach int, args ...string) *Cluster {
	t.Helper()
	c := &Cluster{Deployment{t: t}}
	for i := range primaries * (1 + replicasEach) {
		n := c.startNode(args)
		n.do("cluster", "set-config-epoch", i+1)
		if i < primaries {
			if err := n.client.ClusterAddSlotsRange(context.Background(), i*slotCount/primaries, (i+1)*slotCount/primaries-1).Err(); err != nil {
				t.Fatalf("CLUSTER ADDSLOTS on %s: %v", n.Addr, err)
			}
		}
	}
	for i, n := range c.Nodes {
		for _, peer := range c.Nodes[:i] {
			n.do("cluster", "meet", loopback, peer.Proxy.port, peer.proxies[1].port)
		}
	}
	for i, replica := range c.Nodes[primaries:] {
		id := c.Nodes[i%primaries].clusterID()
		Eventually(t, startTimeout, replica.Addr+" to learn of its primary", func() bool {
			return replica.client.ClusterReplicate(context.Background(), id).Err() == nil
		})
	}
	c.setNodeTimeout(shortTimeout) // only now, since a meeting that outlasts it is forgotten
	for _, replica := range c.Nodes[primaries:] {
		replica.awaitReplicating()
	}
	for _, n := range c.Nodes {
		Eventually(t, startTimeout, n.Addr+" to serve the whole cluster", func() bool {
			slots := n.clusterSlots()
			return strings.Contains(n.client.ClusterInfo(context.Background()).Val(), "cluster_state:ok") &&
				!slices.ContainsFunc(slots, func(s redis.ClusterSlot) bool { return len(s.Nodes) != 1+replicasEach })
		})
	}
	c.setNodeTimeout(steadyTimeout)
	return c
}

// FailFast has the nodes give a peer up after 1.5 s in place of 15 s. Call it just before a fault, since a busy
// machine can then cause a failover too.
func (c *Cluster) FailFast() { c.setNodeTimeout(shortTimeout) }

func (c *Cluster) setNodeTimeout(ms int) {
	for _, n := range c.Nodes {
		n.do("config", "set", "cluster-node-timeout", ms)
		n.args = append(n.args, "--cluster-node-timeout", strconv.Itoa(ms)) // for a restart
	}
}

func (c *Cluster) startNode(args []string) *Node {
	c.t.Helper()
	port := reservePorts(c.t, 0, busOffset)
	bus := StartProxy(c.t, loopbackAddr(port+busOffset))
	n := c.addNode(port, `cluster-enabled yes
cluster-replica-validity-factor 0
cluster-allow-replica-migration no
`, args)
	n.proxies = append(n.proxies, bus)
	n.args = append(n.args, "--cluster-announce-ip", loopback,
		"--cluster-announce-port", strconv.Itoa(n.Proxy.port), "--cluster-announce-bus-port", strconv.Itoa(bus.port))
	n.Start()
	return n
}

// Addrs returns the addresses that the nodes announce.
func (c *Cluster) Addrs() []string {
	var addrs []string
	for _, n := range c.Nodes {
		addrs = append(addrs, n.Proxy.Addr)
	}
	return addrs
}

// URL returns the cluster's store URL.
func (c *Cluster) URL() string { return "redis+cluster://" + strings.Join(c.Addrs(), ",") }

// Slot returns key's hash slot.
func (c *Cluster) Slot(key string) int {
	c.t.Helper()
	for _, n := range c.running() {
		if slot, err := n.client.ClusterKeySlot(context.Background(), key).Result(); err == nil {
			return int(slot)
		}
	}
	c.t.Fatalf("no node answers CLUSTER KEYSLOT")
	return 0
}

// Primary returns the node to which most running nodes assign slot, once most agree. It may be down.
func (c *Cluster) Primary(slot int) *Node {
	c.t.Helper()
	var primary *Node
	Eventually(c.t, startTimeout, "most nodes to agree on a slot's primary", func() bool {
		running, votes := c.running(), map[*Node]int{}
		for _, n := range running {
			primary = c.ownerSeenBy(n, slot)
			if votes[primary]++; primary != nil && votes[primary] > len(running)/2 {
				return true
			}
		}
		return false
	})
	return primary
}

// AwaitFailover waits until slot has passed from old to another node, and returns that node.
func (c *Cluster) AwaitFailover(slot int, old *Node) *Node {
	c.t.Helper()
	Eventually(c.t, startTimeout, "the cluster to replace "+old.Addr, func() bool { return c.Primary(slot) != old })
	return c.Primary(slot)
}

// Failover runs a planned failover of slot's primary and returns the new one.
func (c *Cluster) Failover(slot int) *Node {
	c.t.Helper()
	old := c.Primary(slot)
	Eventually(c.t, startTimeout, old.Addr+" to have a replica in step", func() bool {
		return slices.ContainsFunc(c.Replicas(old), func(n *Node) bool {
			return n.Info("master_link_status") == "up" && n.client.ClusterFailover(context.Background()).Err() == nil
		})
	})
	return c.AwaitFailover(slot, old)
}

// MoveSlot moves slot and its keys to the primary to.
func (c *Cluster) MoveSlot(slot int, to *Node) {
	c.t.Helper()
	c.BeginMove(slot, to).Finish()
}

// SlotMove is a slot that is half moved, for which clients get ASK and TRYAGAIN.
type SlotMove struct {
	cluster  *Cluster
	slot     int
	from, to *Node
}

// BeginMove marks slot as migrating to the primary to, and moves no key yet.
func (c *Cluster) BeginMove(slot int, to *Node) *SlotMove {
	c.t.Helper()
	from := c.Primary(slot)
	to.do("cluster", "setslot", slot, "importing", from.clusterID())
	from.do("cluster", "setslot", slot, "migrating", to.clusterID())
	return &SlotMove{cluster: c, slot: slot, from: from, to: to}
}

// MoveKey moves one of the slot's keys, and reports whether there was one left.
func (m *SlotMove) MoveKey() bool {
	m.cluster.t.Helper()
	keys, err := m.from.client.ClusterGetKeysInSlot(context.Background(), m.slot, 1).Result()
	if err != nil {
		m.cluster.t.Fatalf("list the keys of slot %d: %v", m.slot, err)
	}
	for _, key := range keys {
		m.from.do("migrate", loopback, m.to.port, key, 0, startTimeout.Milliseconds())
	}
	return len(keys) > 0
}

// Finish moves the remaining keys and hands the slot over.
func (m *SlotMove) Finish() {
	c := m.cluster
	c.t.Helper()
	for m.MoveKey() {
	}
	id := m.to.clusterID()
	m.to.do("cluster", "setslot", m.slot, "node", id)
	m.from.do("cluster", "setslot", m.slot, "node", id)
	c.AwaitFailover(m.slot, m.from)
}

func (c *Cluster) running() []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return !n.running.Load() })
}

func (c *Cluster) ownerSeenBy(n *Node, slot int) *Node {
	for _, s := range n.clusterSlots() {
		if s.Start <= slot && slot <= s.End {
			return c.nodeAnnouncing(s.Nodes[0].Addr)
		}
	}
	return nil
}

func (n *Node) clusterID() string {
	n.t.Helper()
	id, err := n.client.ClusterMyID(context.Background()).Result()
	if err != nil {
		n.t.Fatalf("CLUSTER MYID on %s: %v", n.Addr, err)
	}
	return id
}

func (n *Node) clusterSlots() []redis.ClusterSlot {
	return n.client.ClusterSlots(context.Background()).Val() //nolint:staticcheck // it is what go-redis routes by
}
