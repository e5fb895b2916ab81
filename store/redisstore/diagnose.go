package redisstore

import (
	"cmp"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/checkup"
	"github.com/batonlock/baton/internal/storeurl"
)

const (
	useCluster  = "for a Cluster, write redis+cluster:// (redis.NewClusterClient)"
	useSentinel = "for Sentinels, write redis+sentinel://host,host,host/MASTER (redis.NewFailoverClient)"
	usePrimary  = "unless a failover is under way, give the primary's address; " + useSentinel
	useRedis    = "miniredis and other imitations of Redis are not supported: in tests, use memstore"
)

// re compiles a pattern at first use, so that no program pays for it at its start.
func re(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// remedies has patterns for the text of an error. The first that matches counts. COMMAND stands
// for the command that a script failed at, and KEYS for the pattern of the keys.
var remedies = []struct {
	pattern func() *regexp.Regexp
	remedy  string
}{
	{re(`stack traceback`), useRedis},
	{re(`all sentinels.*(NOAUTH|WRONGPASS)`), "give the Sentinels' password: the servers' is tried, unless there is a sentinel_password="},
	{re(`all sentinels.*unknown command`), "this is no Sentinel: give the Sentinels' addresses (usually port 26379), or write redis://"},
	{re(`all sentinels.*redis: nil`), "the Sentinels know no master of this name: end the URL with one that SENTINEL MASTERS lists"},
	{re(`NOAUTH|WRONGPASS|invalid password|ERR.* AUTH`), "check the user and the password, as in redis://user:password@host"},
	{re(`cluster support disabled|unknown command .cluster`), "this is no Cluster: write redis:// (redis.NewClient); " + useSentinel},
	{re(`CROSSSLOT`), useCluster + "; where one address hides the shards, add ?prefix={baton}: for every client"},
	{re(`not allowed in cluster mode`), useCluster + ", with no database number"},
	{re(`DB index`), "end the URL with a database number that the server has, or with none"},
	{re(`permissions to access|script can't access`), "grant ~KEYS"},
	{re(`script can't run|ACL failure`), "grant +COMMAND"},
	{re(`NOPERM`), "grant that command, and the others that docs/redis.md lists"},
	{re(`unknown command .eval`), "baton needs EVAL and EVALSHA; " + useSentinel},
	{re(`(?i)unknown.* command.* script|not allowed.* script`), "baton needs a server that allows COMMAND in scripts"},
	{re(`unknown command`), "baton needs a server that has this command"},
	{re(`WRONGTYPE`), "another program has written to one of baton's own keys: delete that, or choose another prefix"},
	{re(`max number of clients`), "close some connections, or raise maxclients"},
	{re(`MISCONF`), "Redis cannot write to its disk: free some space, or mend what its log names"},
	{re(`\bOOM `), "free some memory, or raise maxmemory"},
	{re(`NOREPLICAS`), "bring the replicas back, or lower min-replicas-to-write"},
	{re(`\bBUSY `), "wait for the other client's script to end, or end it"},
	{re(`READONLY|MASTERDOWN`), usePrimary},
	{re(`first record does not look like a TLS`), "this port has no TLS: write redis in place of rediss, or check the port"},
	{re(`redis: (can't parse|invalid reply)`), "this is not Redis: check the host and the port"},
}

var (
	// noise is what Redis adds to an error: a command's arguments, and a script's digest and lines.
	noise      = re(`,? with args beginning with.*| script: (\w{40}|on @).*|(ERR )?Error \w+ script \(.*?\): |@?(user_script|<string>): ?\d+: |(?s:\s*stack traceback.*)`)
	scriptLine = re(`@user_script:(\d+)`)
	lastCall   = re(`.*\bp?call\('(\w+)'`)
	hungUp     = re(`EOF|connection reset|broken pipe|forcibly closed`)
)

// diagnose turns an error from go-redis into one line that says what to do about it. Whatever
// the cause, it can be mended while a caller waits, so the error is ErrUnavailable.
func (s *session) diagnose(err error) error {
	text, remedy := err.Error(), cmp.Or(storeurl.TLSRemedy(err), s.remedyForRouting(err))
	for _, r := range remedies {
		if remedy == "" && r.pattern().MatchString(strings.ReplaceAll(text, "\n", " ")) {
			remedy = strings.NewReplacer("COMMAND", s.failedCommand(text), "KEYS", s.keys.pattern("")).Replace(r.remedy)
		}
	}
	cause := strings.NewReplacer("\n", "; ", "ERR ERR", "ERR", "\xff", `\xff`).Replace(strings.TrimRight(noise().ReplaceAllString(text, ""), ". "))
	return driver.Unavailable(&checkup.Diagnosis{Cause: cause, Remedy: remedy, Err: err})
}

// remedyForRouting covers the errors that are ordinary unless the address is of the wrong kind.
func (s *session) remedyForRouting(err error) string {
	secure := s.only != nil && s.only.rdb.Options().TLSConfig != nil || s.only == nil && s.rdb.(*redis.ClusterClient).Options().TLSConfig != nil
	switch {
	case !s.keys.cluster && isRedirect(err):
		return useCluster
	case s.answered.Load():
	case secure && (isTimeout(err) || hungUp().MatchString(err.Error())):
		return "if the port has no TLS, write redis in place of rediss; if it wants a client's certificate, add tls_cert= and tls_key="
	case hungUp().MatchString(err.Error()):
		return "the server hung up at once: if it wants TLS, write rediss in place of redis; else check that it is below maxclients, and that the port is Redis's (twemproxy is not supported)"
	}
	return ""
}

// failedCommand finds the last command up to the line of a script that an error names. Not every
// server says which command it refused, or in which script.
func (s *session) failedCommand(text string) string {
	var found []string
	if at := scriptLine().FindStringSubmatch(text); at != nil {
		number, _ := strconv.Atoi(at[1])
		for _, script := range []*script{saveStateScript(), s.script()} {
			if lines := strings.Split(script.source.(string), "\n"); number <= len(lines) {
				if call := lastCall().FindStringSubmatch(strings.Join(lines[:number], " ")); call != nil {
					found = append(found, strings.ToLower(call[1]))
				}
			}
		}
	}
	return cmp.Or(strings.Join(found, " or "), "COMMAND (each that docs/redis.md lists)")
}

// checkServerKind refuses a server that is no primary.
func (s *session) checkServerKind(i info) error {
	s.answered.Store(true)
	switch {
	case cmp.Or(i.text("redis_mode"), i.text("server_mode")) == "sentinel":
		return driver.Unavailable(&checkup.Diagnosis{Cause: "this server is a Sentinel", Remedy: useSentinel})
	case i.text("role") == "slave":
		remedy := pick(i.int("cluster_enabled") == 1, useCluster, usePrimary)
		return driver.Unavailable(&checkup.Diagnosis{Cause: "this Redis server is a replica", Remedy: pick(s.keys.cluster, "", remedy)})
	}
	return nil
}

// isRefusal reports whether the server lacks a command, or denies it to this user.
func isRefusal(err error) bool {
	_, replied := errors.AsType[redis.Error](err)
	return replied && (redis.IsPermissionError(err) || strings.Contains(err.Error(), "unknown command"))
}

// isRedirect reports whether a Cluster slot has moved, or is moving.
func isRedirect(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	return moved || asked || redis.IsTryAgainError(err)
}
