package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/httpguard"
)

// The contenders that are not a call of the library.
var (
	httpGuards = []contender{
		{"baton", "httpguard", subject, inGo(serving(guarded))},
		{"bare", "TryLock and Unlock in the handler", peer, inGo(serving(bare))},
	}
	commands = []contender{
		{"baton", "baton run", subject, inGo(connectBatonCommand)},
		{"flock", "flock(1)", peer, inGo(connectFlockCommand)},
	}
	scripts = []contender{
		{"baton", "baton acquire and baton release", subject, inGo(connectBatonScript)},
		{"redis-cli", "redis-cli SET NX and EVAL", peer, inGo(connectRedisCLI)},
	}
)

var (
	quiet = httpguard.WithLogger(slog.New(slog.DiscardHandler))
	idle  = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
)

func guarded(locks *baton.Client) http.Handler {
	return httpguard.New(locks, func(r *http.Request) (string, error) { return r.URL.Path, nil }, quiet)(idle)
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
	binary, err := buildCommand(e.scratch)
	return running(func(name string) []string {
		return []string{binary, "run", "--store", "file://" + e.addrs[0] + "/locks", name, "--", "true"}
	}), err
}

func connectFlockCommand(e *endpoint) (client, error) {
	return running(func(name string) []string { return []string{"flock", filepath.Join(e.addrs[0], name), "true"} }), nil
}

func connectBatonScript(e *endpoint) (client, error) {
	binary, err := buildCommand(e.scratch)
	store := "--store=redis://" + e.addrs[0]
	return client{func(_ context.Context, name string) (unlockFunc, error) {
		token, err := exec.Command(binary, "acquire", store, "--ttl=15s", name).Output()
		return func(context.Context) error {
			return exec.Command(binary, "release", store, name, strings.TrimSpace(string(token))).Run()
		}, err
	}, closeNothing}, err
}

func connectRedisCLI(e *endpoint) (client, error) {
	host, port, err := net.SplitHostPort(e.addrs[0])
	expect := func(want string, args ...string) error {
		out, err := exec.Command("redis-cli", append([]string{"-h", host, "-p", port}, args...)...).Output()
		if err == nil && strings.TrimSpace(string(out)) != want {
			err = fmt.Errorf("redis-cli %s: %s", args[0], out)
		}
		return err
	}
	return client{func(_ context.Context, name string) (unlockFunc, error) {
		token := rand.Text()
		return func(context.Context) error { return expect("1", "eval", releaseSource, "1", name, token) }, expect("OK", "set", name, token, "nx", "px", "15000")
	}, closeNothing}, err
}
