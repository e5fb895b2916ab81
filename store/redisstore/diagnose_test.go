package redisstore_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
)

var internals = regexp.MustCompile(`\n|user_script|traceback|<string>|redis\.p?call|function|[0-9a-f]{40}|s3cret`)

// wantDiagnosis checks that a lock fails in one plain line that has each of the parts.
func wantDiagnosis(t *testing.T, url string, parts ...string) error {
	t.Helper()
	_, err := connect(t, url, throwaway).TryLock(t.Context(), "a")
	wantErr(t, err, baton.ErrUnavailable)
	t.Log(err)
	if text := err.Error(); internals.MatchString(text) || !utf8.ValidString(text) {
		t.Errorf("internals show in %q", text)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("got %q, want %q in it", err, part)
		}
	}
	return err
}

// fakeServer serves each connection until the client closes it, and returns its URL.
func fakeServer(t *testing.T, serve func(net.Conn)) string {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { l.Close() })
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			go func() {
				defer c.Close()
				serve(c)
			}()
		}
	}()
	return "redis://" + l.Addr().String()
}

// rewriting returns the URL of a proxy that replaces a pattern in the server's short replies.
func rewriting(t *testing.T, server *testenv.Redis, pattern, replacement string) string {
	return fakeServer(t, func(client net.Conn) {
		upstream, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Addr)
		if err != nil {
			return
		}
		go func() {
			defer upstream.Close()
			_, _ = io.Copy(upstream, client)
		}()
		buf := make([]byte, 1<<16)
		for n, err := upstream.Read(buf); err == nil; n, err = upstream.Read(buf) {
			_, _ = client.Write(regexp.MustCompile(pattern).ReplaceAllLiteral(buf[:n], []byte(replacement)))
		}
	})
}

func startSentinel(t *testing.T, server *testenv.Redis, password string) *testenv.Redis {
	host, port, _ := net.SplitHostPort(server.Addr)
	sentinel := testenv.StartRedis(t, "--sentinel")
	must(t, sentinel.Client().Do(t.Context(), "sentinel", "monitor", "main", host, port, 1).Err())
	if password != "" {
		must(t, sentinel.Client().Do(t.Context(), "acl", "setuser", "default", ">"+password).Err())
	}
	return sentinel
}

func TestMisaddressedServersAreNamed(t *testing.T) {
	t.Parallel()
	plain, guarded := testenv.StartRedis(t), testenv.StartRedis(t, "--requirepass", "right")
	sentinel, web := startSentinel(t, plain, ""), httptest.NewServer(nil)
	defer web.Close()
	replica := testenv.StartReplica(t, testenv.StartRedis(t).Addr)
	hangsUp := fakeServer(t, func(c net.Conn) { _, _ = c.Read(make([]byte, 1024)) })
	runEach(t, map[string][]string{
		"a Sentinel":             {sentinel.URL(), "is a Sentinel", "redis+sentinel://"},
		"an unchecked Sentinel":  {sentinel.URL() + "?server_checks=off", "redis+sentinel://"},
		"a Sentinel as Cluster":  {"redis+cluster://" + sentinel.Addr, "redis+sentinel://"},
		"a replica":              {replica.URL(), "is a replica", "primary's address"},
		"an unchecked replica":   {replica.URL() + "?server_checks=off", "READONLY", "primary's address"},
		"no Cluster":             {"redis+cluster://" + plain.Addr, "write redis://"},
		"no Sentinel":            {"redis+sentinel://" + plain.Addr + "," + replica.Addr + "/main", "no Sentinel", "write redis://"},
		"unknown master":         {"redis+sentinel://" + sentinel.Addr + "/other", "no master of this name"},
		"Sentinel's password":    {"redis+sentinel://:s3cret@" + startSentinel(t, plain, "other").Addr + "/main", "sentinel_password="},
		"no TLS":                 {"rediss://" + plain.Addr, "redis in place of rediss"},
		"HTTP":                   {"redis://" + web.Listener.Addr().String(), "not Redis"},
		"twemproxy or ZooKeeper": {hangsUp, "twemproxy is not supported", "port is Redis's"},
		"no password":            {guarded.URL(), "NOAUTH", "user:password@"},
		"wrong password":         {"redis://:s3cret@" + guarded.Addr, "WRONGPASS", "user:password@"},
		"no such database":       {plain.URL() + "/99", "database number"},
	}, func(t *testing.T, c []string) { _ = wantDiagnosis(t, c[0], c[1:]...) })
}

func TestPlainURLAtAClusterNode(t *testing.T) {
	t.Parallel()
	node := testenv.StartCluster(t, 1, 0).Nodes[0]
	_ = wantDiagnosis(t, node.URL(), "CROSSSLOT", "redis+cluster://", "?prefix={baton}:")
	_ = wantDiagnosis(t, node.URL()+"/1", "database number")
	tagged := node.URL() + "?prefix={baton}:"
	handOver(t, connect(t, tagged, throwaway), connect(t, tagged, throwaway), "a")
	for _, node := range testenv.StartCluster(t, 2, 0).Nodes {
		_ = wantDiagnosis(t, node.URL(), "redis+cluster://")
	}
}

func TestRefusalsNameWhatIsMissing(t *testing.T) {
	t.Parallel()
	for rule, want := range map[string]string{"-evalsha": "'evalsha'", "-bitfield": "grant +bitfield", "-set": "grant +set", "resetkeys": "~baton:*"} {
		server := testenv.StartRedis(t)
		must(t, server.Client().Do(t.Context(), "acl", "setuser", "default", rule).Err())
		if _, ok := errors.AsType[redis.Error](wantDiagnosis(t, server.URL(), want, "grant")); !ok {
			t.Errorf("%s: go-redis's error is hidden", rule)
		}
	}
	without := func(command string) *testenv.Redis { return testenv.StartRedis(t, "--rename-command", command, "") }
	_ = wantDiagnosis(t, without("eval").URL(), "needs EVAL")
	_ = wantDiagnosis(t, without("time").URL()+"?server_checks=off", "allows time in scripts")

	const fromMiniredis = "-ERR Error compiling script (new function): <string>:23: ERR Unknown Redis command called from script " +
		"script: 0123456789012345678901234567890123456789, &c. stack traceback:  [G]: in function 'error'  <string>:234: in main chunk  [G]: ?"
	_ = wantDiagnosis(t, rewriting(t, testenv.StartRedis(t), `-NOSCRIPT[^\r]*`, fromMiniredis), "miniredis", "memstore")
}

func TestServerThatRefusesWritesSaysWhy(t *testing.T) {
	t.Parallel()
	// Before version 7, scripts write regardless of this setting.
	if alone := testenv.StartRedis(t, "--min-replicas-to-write", "1"); !strings.HasPrefix(alone.Info("redis_version"), "6.") {
		_ = wantDiagnosis(t, alone.URL(), "NOREPLICAS", "min-replicas-to-write")
	}

	diskless := testenv.StartRedis(t, "--save", "3600", "1")
	must(t, os.MkdirAll(diskless.Dir+"/dump.rdb/in the way", 0o700))
	must(t, diskless.Client().BgSave(t.Context()).Err())
	testenv.Eventually(t, patience, "the snapshot to fail", func() bool { return diskless.Info("rdb_last_bgsave_status") == "err" })
	_ = wantDiagnosis(t, diskless.URL(), "MISCONF", "its disk")

	const withKey = "-NOPERM User u has no permissions to access the 'baton:\xffstate' key"
	_ = wantDiagnosis(t, rewriting(t, testenv.StartRedis(t), `-NOSCRIPT[^\r]*`, withKey), `baton:\xffstate`, "grant ~baton:*")

	const fromBusy = "-BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE."
	_ = wantDiagnosis(t, rewriting(t, testenv.StartRedis(t), `-NOSCRIPT[^\r]*`, fromBusy), "other client's script")

	_, err := connect(t, testenv.StartRedis(t, "--maxmemory", "1").URL(), throwaway).TryLock(t.Context(), "a")
	wantUnsafe(t, err, "maxmemory")
}

func TestServerWithNoIdentityIsUnsafeUntilWaived(t *testing.T) {
	t.Parallel()
	url := rewriting(t, testenv.StartRedis(t), `run_id:\w{40}`, fmt.Sprintf("run_id:0\r\nx:%035d", 0))
	_, err := connect(t, url).TryLock(t.Context(), "a")
	wantUnsafe(t, err, "run_id", "server_checks=off")
	mustLock(t, connect(t, url+"?server_checks=off"), "a")
}

func TestDroppedConnectionIsOrdinaryOnceTheServerHasAnswered(t *testing.T) {
	t.Parallel()
	for _, params := range []string{"", "?server_checks=off"} {
		proxy := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
		c := connect(t, proxy.URL()+params, throwaway)
		must(t, mustLock(t, c, "a").Unlock(t.Context()))
		proxy.Refuse()
		_, err := c.Inspect(t.Context(), "a")
		if wantErr(t, err, baton.ErrUnavailable); strings.Contains(err.Error(), "twemproxy") {
			t.Errorf("got %v", err)
		}
	}
}

// Redis Enterprise allows no INFO in scripts, and Redis 6.0 has no ZMSCORE.
func TestScriptsNeedNeitherInfoNorZMScore(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	_ = server.Client().Do(t.Context(), "acl", "setuser", "default", "-zmscore") // it may have been removed already
	if server.Client().ZMScore(t.Context(), "a", "b").Err() == nil {
		t.Fatal("ZMSCORE works")
	}
	monitor, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Addr)
	must(t, err)
	defer monitor.Close()
	_, err = monitor.Write([]byte("MONITOR\r\n"))
	must(t, err)
	seen := make(chan []byte, 1)
	go func() {
		text, _ := io.ReadAll(monitor) // it ends with the server
		seen <- text
	}()
	handOver(t, connect(t, server.URL(), throwaway), connect(t, server.URL(), throwaway), "a")
	server.Kill()
	if text := strings.ToLower(string(<-seen)); strings.Contains(text, `lua] "info"`) || !strings.Contains(text, `lua] "time"`) {
		t.Error("a script called INFO, or none was seen")
	}
}

func TestServersPasswordReachesTheSentinelsThatWantIt(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, "--requirepass", "s3cret")
	addUser := func(r *testenv.Redis, rules ...any) {
		must(t, r.Client().Do(t.Context(), append([]any{"acl", "setuser"}, rules...)...).Err())
	}
	user := []any{"u", "on", ">s3cret", "~*", "&*", "+@all"}
	addUser(server, user...)
	open, guarded, withUser := startSentinel(t, server, ""), startSentinel(t, server, "s3cret"), startSentinel(t, server, "")
	addUser(withUser, user...)
	addUser(withUser, "default", ">other")
	runEach(t, map[string]string{
		"none wanted": ":s3cret@" + open.Addr, "none wanted of a user": "u:s3cret@" + open.Addr,
		"password": ":s3cret@" + guarded.Addr, "password of a user": "u:s3cret@" + guarded.Addr, "user": "u:s3cret@" + withUser.Addr,
	}, func(t *testing.T, address string) {
		mustLock(t, connect(t, "redis+sentinel://"+address+"/main?replicas=0&client_name=n", throwaway), t.Name())
	})
}
