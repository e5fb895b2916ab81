package testenv

import (
	"bytes"
	"fmt"
	"slices"
	"time"
)

const ensembleSize = 3

// Ensemble is three ZooKeeper servers that give up on a silent peer after 2 s. Clients reach them directly; each
// reaches each other through proxies of its own.
type Ensemble struct {
	Servers []*ZooKeeper

	t     T
	paths []peerPath
}

// peerPath carries the connections that one server makes to another.
type peerPath struct {
	from, to         int
	quorum, election *Proxy
}

// StartEnsemble starts an ensemble and waits until every server serves. config is as for [StartZooKeeper].
func StartEnsemble(t T, config ...string) *Ensemble {
	t.Helper()
	e := &Ensemble{t: t}
	var quorum, election [ensembleSize][ensembleSize]int // the ports at which [from] finds [to]
	for i := range ensembleSize {
		quorum[i][i], election[i][i] = ReservePort(t), ReservePort(t)
	}
	for from := range ensembleSize {
		for to := range ensembleSize {
			if from != to {
				p := peerPath{from, to, StartProxy(t, loopbackAddr(quorum[to][to])), StartProxy(t, loopbackAddr(election[to][to]))}
				quorum[from][to], election[from][to] = p.quorum.port, p.election.port
				// A follower tries again if its new leader refuses it, but not if a proxy accepts it and then hangs up.
				p.quorum.update(func() { p.quorum.dialPatience = 3 * time.Second })
				e.paths = append(e.paths, p)
			}
		}
	}
	// A server tells a peer where to call it back, which must be a proxy too. All ports have five digits.
	for _, p := range e.paths {
		direct, proxied := []byte(loopbackAddr(election[p.from][p.from])), []byte(loopbackAddr(election[p.to][p.from]))
		p.election.update(func() {
			p.election.rewrite = func(request []byte) []byte { return bytes.ReplaceAll(request, direct, proxied) }
		})
	}
	for from := range ensembleSize {
		var peers []string
		for to := range ensembleSize {
			peers = append(peers, fmt.Sprintf("server.%d=%s:%d:%d", to+1, loopback, quorum[from][to], election[from][to]))
		}
		// A long election must not back off, or it would outlast the fault that caused it.
		z := newZooKeeper(t, slices.Concat(peers, []string{"fastleader.maxNotificationInterval=1000"}, config))
		writeFile(t, z.Dir, "myid", fmt.Sprint(from+1))
		z.Start()
		e.Servers = append(e.Servers, z)
	}
	e.AwaitServing()
	return e
}

// Addrs returns the servers' client addresses.
func (e *Ensemble) Addrs() []string {
	var addrs []string
	for _, z := range e.Servers {
		addrs = append(addrs, z.Addr)
	}
	return addrs
}

// AwaitServing waits until every server takes sessions.
func (e *Ensemble) AwaitServing() {
	e.t.Helper()
	for _, z := range e.Servers {
		z.AwaitServing()
	}
}

// Leader waits until exactly one running server says that it leads, and returns it. An isolated leader goes on saying
// so for up to 2 s.
func (e *Ensemble) Leader() *ZooKeeper {
	e.t.Helper()
	var leaders []*ZooKeeper
	Eventually(e.t, startTimeout, "the ensemble to have one leader", func() bool {
		leaders = slices.DeleteFunc(slices.Clone(e.Servers), func(z *ZooKeeper) bool { return z.Mode() != "leader" })
		return len(leaders) == 1
	})
	return leaders[0]
}

// Followers returns the servers other than Leader, running or not.
func (e *Ensemble) Followers() []*ZooKeeper {
	e.t.Helper()
	leader := e.Leader()
	return slices.DeleteFunc(slices.Clone(e.Servers), func(z *ZooKeeper) bool { return z == leader })
}

// Isolate cuts z off from its peers, with no reset. Clients still reach it.
func (e *Ensemble) Isolate(z *ZooKeeper) {
	for _, p := range e.paths {
		if e.Servers[p.from] == z || e.Servers[p.to] == z {
			p.quorum.Blackhole()
			p.election.Blackhole()
		}
	}
}

// Heal ends Isolate.
func (e *Ensemble) Heal() {
	for _, p := range e.paths {
		p.quorum.Heal()
		p.election.Heal()
	}
}
