package main

import (
	"context"
	"os"
	"path/filepath"
	"syscall"

	"github.com/batonlock/baton/store/filestore"
	"github.com/batonlock/baton/store/memstore"
)

// The stores without a server have no peer, only what the system itself offers.
var (
	fileMutexes = []contender{
		{"baton", "baton, default settings", subject, inGo(connectBatonToFiles)},
		{"flock", "flock(2), which has no fence, order or lease", peer, inGo(connectFlock)},
	}
	memoryMutexes = []contender{
		{"baton", "baton, default settings", subject, inGo(func(*endpoint) (client, error) { return batonClient(memstore.New(), closeNothing), nil })},
		{"sync.Mutex", "one sync.Mutex", peer, inGo(connectMutex)},
	}
)

func connectBatonToFiles(e *endpoint) (client, error) {
	store, err := filestore.New(e.addrs[0])
	if err != nil {
		return client{}, err
	}
	return batonClient(store, closeNothing), nil
}

func connectFlock(e *endpoint) (client, error) {
	return client{func(_ context.Context, name string) (unlockFunc, error) {
		file, err := os.OpenFile(filepath.Join(e.addrs[0], name), os.O_CREATE|os.O_RDONLY, 0o600)
		if err != nil {
			return nil, err
		}
		return func(context.Context) error { return file.Close() }, syscall.Flock(int(file.Fd()), syscall.LOCK_EX)
	}, closeNothing}, nil
}

func connectMutex(e *endpoint) (client, error) {
	mu := &e.mutex
	unlock := func(context.Context) error { mu.Unlock(); return nil }
	return client{func(context.Context, string) (unlockFunc, error) { mu.Lock(); return unlock, nil }, closeNothing}, nil
}
