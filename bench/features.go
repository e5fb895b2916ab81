package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/bsm/redislock"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/httpguard"
	"github.com/batonlock/baton/store/filestore"
	"github.com/batonlock/baton/store/redisstore"
)

var (
	readWriteLocks = []contender{redisMutexes[0], {"rrwlock", "Redisson RReadWriteLock", peer, inJava("RReadWriteLock")}}
	semaphores     = []contender{redisMutexes[0], {"rsemaphore", "Redisson RPermitExpirableSemaphore", peer, inJava("RPermitExpirableSemaphore")}}
	groupLocks     = []contender{
		{"baton", "baton LockAll", subject, inGo(connectBatonGroups)},
		{"redislock-pipelined", "bsm/redislock ObtainMulti, auto-pipelining", peer, inGo(connectRedislockGroups)},
	}
	httpGuards = []contender{
		{"baton", "httpguard", subject, inGo(serving(guarded))},
		{"bare", "TryLock and Unlock in the handler", peer, inGo(serving(bare))},
	}
	commands = []contender{
		{"baton", "baton run", subject, inGo(connectBatonCommand)},
		{"flock", "flock(1)", peer, inGo(connectFlockCommand)},
	}
	fileMutexes = []contender{
		{"baton", "baton, default settings", subject, inGo(connectBatonToFiles)},
		{"flock", "flock(2), which has no fence, order or lease", peer, inGo(connectFlock)},
	}
)

func unlockNothing(context.Context) error { return nil }

// library returns a baton client, and what closes it.
func library(e *endpoint) (*baton.Client, func() error, error) {
	rdb := e.goRedis()
	store, err := redisstore.New(rdb)
	if err != nil {
		return nil, nil, errors.Join(err, rdb.Close())
	}
	locks := baton.New(store)
	return locks, func() error { return errors.Join(locks.Close(), rdb.Close()) }, nil
}

func group(name string) []string { return []string{name + "a", name + "b", name + "c", name + "d"} }

func connectBatonGroups(e *endpoint) (client, error) {
	locks, closeLocks, err := library(e)
	return client{func(ctx context.Context, name string) (unlockFunc, error) {
		g, err := locks.LockAll(ctx, group(name))
		if err != nil {
			return nil, err
		}
		return g.Unlock, nil
	}, closeLocks}, err
}

func connectRedislockGroups(e *endpoint) (client, error) {
	rdb := e.goRedis()
	pipelined, err := autoPipeline(rdb)
	if err != nil {
		return client{}, errors.Join(err, rdb.Close())
	}
	locks := redislock.New(pipelined)
	return client{func(ctx context.Context, name string) (unlockFunc, error) {
		held, err := locks.ObtainMulti(ctx, group(name), peerTTL, nil)
		if err != nil {
			return nil, err
		}
		return held.Release, nil
	}, rdb.Close}, nil
}

func guarded(locks *baton.Client) http.Handler {
	byPath := func(r *http.Request) (string, error) { return r.URL.Path, nil }
	quiet := httpguard.WithLogger(slog.New(slog.DiscardHandler))
	return httpguard.New(locks, byPath, quiet)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
}

func bare(locks *baton.Client) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h, err := locks.TryLock(r.Context(), r.URL.Path)
		if err != nil || h.Unlock(r.Context()) != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
}

// serving makes a cycle of one request to a real server.
func serving(handler func(*baton.Client) http.Handler) func(*endpoint) (client, error) {
	return func(e *endpoint) (client, error) {
		locks, closeLocks, err := library(e)
		if err != nil {
			return client{}, err
		}
		server := httptest.NewServer(handler(locks))
		server.Client().Transport.(*http.Transport).MaxIdleConnsPerHost = 1024
		request := func(_ context.Context, name string) (unlockFunc, error) {
			response, err := server.Client().Post(server.URL+"/"+name, "", nil)
			if err != nil {
				return nil, err
			}
			if err := response.Body.Close(); err != nil || response.StatusCode != http.StatusOK {
				return nil, errors.Join(err, errors.New(response.Status))
			}
			return unlockNothing, nil
		}
		return client{request, func() error { server.Close(); return closeLocks() }}, nil
	}
}

// buildCommand builds baton into dir as make dist does, unless it is there.
func buildCommand(dir string) (string, error) {
	binary := filepath.Join(dir, "baton")
	if _, err := os.Stat(binary); err == nil {
		return binary, nil
	}
	build := exec.Command("go", "build", "-o", binary, "./cmd/baton")
	build.Dir, build.Env = "..", append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the command: %w: %s", err, out)
	}
	return binary, nil
}

func running(argv func(name string) []string) client {
	return client{func(_ context.Context, name string) (unlockFunc, error) {
		args := argv(name)
		return unlockNothing, exec.Command(args[0], args[1:]...).Run()
	}, closeNothing}
}

func connectBatonCommand(e *endpoint) (client, error) {
	binary, err := buildCommand(e.addrs[0])
	return running(func(name string) []string {
		return []string{binary, "run", "--store", "file://" + e.addrs[0] + "/locks", name, "--", "true"}
	}), err
}

func connectFlockCommand(e *endpoint) (client, error) {
	return running(func(name string) []string { return []string{"flock", filepath.Join(e.addrs[0], name), "true"} }), nil
}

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
