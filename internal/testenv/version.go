package testenv

import (
	"bytes"
	"cmp"
	"os"
	"os/exec"
	"sync"
)

func redisBinary() string { return cmp.Or(os.Getenv("BATON_TEST_REDIS_SERVER"), "redis-server") }

// isRedis6 reports whether the server is Redis 6, which has no bind-source-addr, cluster-port or SENTINEL DEBUG.
var isRedis6 = sync.OnceValue(func() bool {
	version, _ := exec.Command(redisBinary(), "--version").Output() // a broken binary shows when it is started
	return bytes.Contains(version, []byte(" v=6."))
})

// NeedsRedis7 skips a test that uses a feature which the server lacks.
func NeedsRedis7(t T, feature string) {
	if isRedis6() {
		t.Skipf("%s needs Redis 7.0", feature)
	}
}

// connectFrom returns the arguments that have a server connect to its peers from the address source.
func connectFrom(source string) []string {
	if isRedis6() {
		return []string{"--bind", source, loopback} // it uses the first
	}
	return []string{"--bind-source-addr", source}
}
