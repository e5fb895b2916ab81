package testenv

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"slices"
	"strconv"
	"time"
)

// Node is a data server of a [Sentinel] or [Cluster] deployment. Its Addr and Client reach it directly, whatever the
// faults; peers, and clients that use the deployment's URL, reach it through Proxy, whose address it announces.
type Node struct {
	*Redis
	Proxy *Proxy

	proxies []*Proxy // Proxy and, in a cluster, that of the bus
	source  string
}

// Deployment is what [Sentinel] and [Cluster] share. Each server connects to its peers from a loopback address of its
// own, by which the proxies tell it from the others and from clients.
type Deployment struct {
	Nodes []*Node

	t       T
	sources []string
}

func (d *Deployment) newSource() string {
	if runtime.GOOS != "linux" {
		d.t.Skipf("Sentinel and Cluster need Linux, where all of 127.0.0.0/8 is loopback")
	}
	source := fmt.Sprintf("127.0.0.%d", len(d.sources)+2)
	d.sources = append(d.sources, source)
	return source
}

// addNode returns a node that has yet to be started.
func (d *Deployment) addNode(port int, config string, args []string) *Node {
	d.t.Helper()
	n := &Node{Redis: newRedis(d.t, port, config, args...), source: d.newSource()}
	n.Proxy = StartProxy(d.t, n.Addr)
	n.proxies = []*Proxy{n.Proxy}
	n.args = append(n.args, connectFrom(n.source)...)
	n.args = append(n.args, "--replica-announce-ip", loopback, "--replica-announce-port", strconv.Itoa(n.Proxy.port))
	d.Nodes = append(d.Nodes, n)
	return n
}

func (d *Deployment) nodeAnnouncing(addr string) *Node {
	if i := slices.IndexFunc(d.Nodes, func(n *Node) bool { return n.Proxy.Addr == addr }); i >= 0 {
		return d.Nodes[i]
	}
	return nil
}

// Replicas returns the running nodes that are set to replicate primary.
func (d *Deployment) Replicas(primary *Node) []*Node {
	return slices.DeleteFunc(slices.Clone(d.Nodes), func(n *Node) bool {
		return n.Info("master_port") != strconv.Itoa(primary.Proxy.port)
	})
}

// Isolate cuts n off, with no reset, from every other node and from the sentinels. Clients still reach it. To keep
// only a chosen client, also call n.Proxy.Blackhole and give that client [Deployment.DialPinned].
func (d *Deployment) Isolate(n *Node) {
	for _, p := range n.proxies {
		for _, source := range d.sources {
			p.changeSource(source, func(c *conditions) { c.blackhole = true })
		}
	}
	for _, other := range d.Nodes {
		for _, p := range other.proxies {
			p.changeSource(n.source, func(c *conditions) { c.blackhole = true })
		}
	}
}

// DialPinned returns a go-redis Dialer for a client on n's side of a partition: it goes round n's proxy, and cannot
// connect to the other nodes.
func (d *Deployment) DialPinned(n *Node) func(ctx context.Context, network, addr string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		switch d.nodeAnnouncing(addr) {
		case n:
			addr = n.Addr
		case nil:
		default:
			return nil, fmt.Errorf("dial %s: the client is pinned to %s", addr, n.Proxy.Addr)
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
}

// CutReplication silences replica's link to its primary, with no reset. Sentinels and the cluster bus still reach it.
func (d *Deployment) CutReplication(replica *Node) {
	for _, n := range d.Nodes {
		n.Proxy.changeSource(replica.source, func(c *conditions) { c.blackhole = true })
	}
}

// LagReplication delays replica's link to its primary by lag each way.
func (d *Deployment) LagReplication(replica *Node, lag time.Duration) {
	for _, n := range d.Nodes {
		n.Proxy.changeSource(replica.source, func(c *conditions) { c.latency = lag })
	}
}

// Heal ends Isolate, CutReplication and LagReplication, and heals every node's Proxy.
func (d *Deployment) Heal() {
	for _, n := range d.Nodes {
		for _, p := range n.proxies {
			p.update(func() { clear(p.bySource) })
			p.Heal()
		}
	}
}

func (p *Proxy) changeSource(source string, change func(*conditions)) {
	p.update(func() {
		c := p.bySource[source]
		change(&c)
		p.bySource[source] = c
	})
}
