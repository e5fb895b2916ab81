package main

import (
	"context"
	"io"
	"log"
	"net"
	"strings"
	"time"

	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store/zkstore"
	"github.com/go-zookeeper/zk"
)

// zooKeeperRoot is the parent of the locks. Bench.java has the same.
const zooKeeperRoot = "/bench"

// zooKeeperMutexes are the exclusive locks on ZooKeeper. The peers have no fence.
var zooKeeperMutexes = []contender{
	{"baton", "baton, default settings", subject, inGo(connectBatonToZooKeeper)},
	{"go-zookeeper", "go-zookeeper Lock", peer, inGo(connectGoZooKeeper)},
	{"curator", "Curator InterProcessMutex", peer, inJava("InterProcessMutex")},
}

func oneZooKeeper(env testenv.T) deployment {
	server := testenv.StartZooKeeper(env, testenv.FullSpeed)
	version, _, _ := strings.Cut(strings.TrimPrefix(server.Ask("srvr"), "Zookeeper version: "), "-")
	return deployment{
		title:   "One ZooKeeper " + version + " that syncs its log to disk, on loopback",
		addrs:   []string{server.Addr},
		usedCPU: server.UsedCPU,
		inJava:  true,
	}
}

func connectBatonToZooKeeper(e *endpoint) (client, error) {
	store, err := zkstore.FromURL(testenv.ZooKeeperURL(zooKeeperRoot, e.addrs...))
	if err != nil {
		return client{}, err
	}
	return batonClient(store, closeNothing), nil
}

// connectGoZooKeeper's lock cannot be cancelled, so at the end of a sample each waiter takes its turn and lets go.
func connectGoZooKeeper(e *endpoint) (client, error) {
	conn, _, err := zk.Connect(e.addrs, peerTTL, zk.WithLogger(log.New(io.Discard, "", 0)),
		zk.WithDialer(func(network, addr string, _ time.Duration) (net.Conn, error) {
			return e.dial(context.Background(), network, addr)
		}))
	if err != nil {
		return client{}, err
	}
	open := zk.WorldACL(zk.PermAll)
	lock := func(_ context.Context, name string) (unlockFunc, error) {
		mutex := zk.NewLock(conn, zooKeeperRoot+"/"+name, open)
		if err := mutex.Lock(); err != nil {
			return nil, err
		}
		return func(context.Context) error { return mutex.Unlock() }, nil
	}
	return client{lock, func() error { conn.Close(); return nil }}, nil
}
