package testenv

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// Redis is one throwaway server process. Start, Kill, Freeze and Thaw must not be called concurrently.
type Redis struct {
	Addr string // host:port, the same across restarts
	Dir  string // the working directory, where SAVE leaves dump.rdb

	t       T
	port    int
	binary  string
	args    []string
	client  *redis.Client
	process *Process
	running atomic.Bool // neither killed nor frozen
}

// StartRedis starts a server that keeps nothing on disk, and kills it when t ends. args are redis-server's own, such
// as "--maxmemory", "2mb", and override the defaults.
func StartRedis(t T, args ...string) *Redis {
	t.Helper()
	r := newRedis(t, ReservePort(t), "", args...)
	r.Start()
	return r
}

// StartReplica starts a replica of the primary at addr, which may be a [Proxy], and waits until it is in step.
func StartReplica(t T, addr string, args ...string) *Redis {
	t.Helper()
	r := newRedis(t, ReservePort(t), replicaOf(addr), args...)
	r.Start()
	r.awaitReplicating()
	return r
}

func newRedis(t T, port int, config string, args ...string) *Redis {
	t.Helper()
	r := &Redis{t: t, binary: Require(t, redisBinary())}
	if slices.Contains(args, "--cluster-port") {
		NeedsRedis7(t, "cluster-port")
	}
	r.Dir, r.port = t.TempDir(), port
	r.Addr = loopbackAddr(r.port)
	sentinel := slices.Contains(args, "--sentinel")
	if !sentinel {
		config += os.Getenv("BATON_TEST_REDIS_CONFIG") + "\n"
	}
	configFile := writeFile(t, r.Dir, "redis.conf", config)
	r.args = []string{configFile, "--bind", loopback, "--port", strconv.Itoa(r.port), "--dir", r.Dir}
	if !sentinel {
		r.args = append(r.args, "--save", "", "--appendonly", "no",
			"--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1")
	}
	r.args = append(r.args, args...)

	options := &redis.Options{Addr: r.Addr}
	if i := slices.Index(args, "--requirepass"); i >= 0 && i+1 < len(args) {
		options.Password = args[i+1]
	}
	r.client = redis.NewClient(options)
	t.Cleanup(func() {
		r.client.Close()
		r.Kill()
	})
	return r
}

// URL returns the server's store URL.
func (r *Redis) URL() string { return "redis://" + r.Addr }

// Client returns the administrative client, which is connected directly and closed when the test ends.
func (r *Redis) Client() *redis.Client { return r.client }

// Info returns one field of INFO, or "" if the server does not answer or has no such field.
func (r *Redis) Info(field string) string {
	if !r.running.Load() {
		return ""
	}
	for _, section := range r.client.InfoMap(context.Background()).Val() {
		if value, ok := section[field]; ok {
			return value
		}
	}
	return ""
}

// Start starts a killed server again, on the same port and directory, and returns when it accepts connections.
func (r *Redis) Start() {
	r.t.Helper()
	if r.process != nil && !r.process.Exited() {
		r.t.Fatalf("Redis at %s is already running", r.Addr)
	}
	log, err := os.Create(r.logFile())
	if err != nil {
		r.t.Fatalf("%v", err)
	}
	defer log.Close()
	cmd := exec.Command(r.binary, r.args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = r.Dir, log, log
	r.process = StartProcess(r.t, cmd)

	// This process's own log is the proof that it, and no other, has the port: a server that cannot bind exits first.
	// Unlike a command, that also works whatever the server's ACL and TLS settings.
	Eventually(r.t, startTimeout, "Redis to start at "+r.Addr, func() bool {
		exited, output := r.process.Exited(), r.Log()
		if exited {
			r.t.Fatalf("%s exited at start:\n%s", r.binary, output)
		}
		return bytes.Contains(output, []byte("Ready to accept connections")) || bytes.Contains(output, []byte("Sentinel ID is"))
	})
	r.running.Store(true)
}

// Log returns what the server has logged since it last started.
func (r *Redis) Log() []byte {
	output, _ := os.ReadFile(r.logFile())
	return output
}

func (r *Redis) logFile() string { return filepath.Join(r.Dir, "redis.log") }

// Kill ends the server with SIGKILL and waits for it. It is safe to repeat.
func (r *Redis) Kill() {
	r.running.Store(false)
	if r.process != nil {
		r.process.Kill()
	}
}

// Restart kills the server and starts it again. It comes back empty unless it had saved a snapshot.
func (r *Redis) Restart() {
	r.t.Helper()
	r.Kill()
	r.Start()
}

// Freeze stops the server with SIGSTOP: connections stay open and nothing is answered.
func (r *Redis) Freeze() {
	r.running.Store(false)
	r.process.Freeze()
}

// Thaw continues a frozen server.
func (r *Redis) Thaw() {
	r.running.Store(true)
	r.process.Thaw()
}

// do runs an administrative command that must succeed.
func (r *Redis) do(args ...any) {
	r.t.Helper()
	if err := r.client.Do(context.Background(), args...).Err(); err != nil {
		r.t.Fatalf("%v on %s: %v", args, r.Addr, err)
	}
}
