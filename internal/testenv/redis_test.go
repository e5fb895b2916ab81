package testenv

import (
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// connect returns a client that never retries, so that every fault shows.
func connect(t *testing.T, addr string, protocol int) *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: addr, Protocol: protocol, MaxRetries: -1, DialerRetries: 1, ReadTimeout: 2 * time.Second})
	t.Cleanup(func() { c.Close() })
	return c
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRestartComesBackEmptyOnTheSamePort(t *testing.T) {
	t.Parallel()
	r := StartRedis(t, "--requirepass", "secret")
	must(t, r.Client().Set(t.Context(), "k", 1, 0).Err())
	r.Restart()
	if got, want := r.Info("process_id"), strconv.Itoa(r.process.cmd.Process.Pid); got != want {
		t.Errorf("process %q answers, want %s", got, want)
	}
	if n, err := r.Client().DBSize(t.Context()).Result(); n != 0 || err != nil {
		t.Errorf("DBSIZE = %d, %v", n, err)
	}
}

func TestFrozenServerIsSilent(t *testing.T) {
	t.Parallel()
	r := StartRedis(t)
	c := connect(t, r.Addr, 3)
	r.Freeze()
	if c.Ping(t.Context()).Err() == nil {
		t.Error("a frozen server answered")
	}
	r.Thaw()
	must(t, c.Ping(t.Context()).Err())
}

func TestReplicaThroughProxy(t *testing.T) {
	t.Parallel()
	primary := StartRedis(t)
	replica := StartReplica(t, StartProxy(t, primary.Addr).Addr)
	must(t, primary.Client().Set(t.Context(), "k", "v", 0).Err())
	Eventually(t, startTimeout, "the write to be replicated", func() bool { return replica.Client().Get(t.Context(), "k").Val() == "v" })
}

func TestConfigurationFromTheEnvironment(t *testing.T) {
	t.Setenv("BATON_TEST_REDIS_CONFIG", `rename-command ZMSCORE ""`)
	for _, r := range []*Redis{StartRedis(t), StartSentinel(t, 0).Primary().Redis} {
		if err := r.Client().ZMScore(t.Context(), "k", "m").Err(); !redis.HasErrorPrefix(err, "unknown command") {
			t.Errorf("got %v, want ZMSCORE to be unknown", err)
		}
	}
}
