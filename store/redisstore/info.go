package redisstore

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/store/redisstore/internal/guard"
)

// info is a reply of INFO. Only a few of its hundreds of fields are wanted.
type info string

func (i info) text(field string) string {
	_, rest, _ := strings.Cut(string(i), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

func (i info) has(field string) bool { return i.text(field) != "" }

func (i info) int(field string) int64 {
	n, _ := strconv.ParseInt(i.text(field), 10, 64) // zero if it is missing
	return n
}

// parts reads a field like "slave0:ip=10.0.0.2,port=6379,state=online,offset=42,lag=0".
func (i info) parts(field string) info {
	return info("\n" + strings.ReplaceAll(strings.ReplaceAll(i.text(field), ",", "\r\n"), "=", ":"))
}

func (i info) calls(command string) int64 { return i.parts("cmdstat_" + command).int("calls") }

func (i info) replicas() (online []guard.Replica) {
	for n := 0; i.has("slave" + strconv.Itoa(n)); n++ {
		if r := i.parts("slave" + strconv.Itoa(n)); r.text("state") == "online" {
			online = append(online, guard.Replica{Addr: net.JoinHostPort(r.text("ip"), r.text("port")), Lag: time.Duration(r.int("lag")) * time.Second})
		}
	}
	return online
}

// readObservation reads the replies that every observation has.
func (s *session) readObservation(n *node, clock *redis.TimeCmd, report *redis.StringCmd, commands info) (*guard.Observation, error) {
	const waiver = "so restarts, evictions and replicas would go unseen"
	i := info(report.Val())
	if err := report.Err(); isRefusal(err) {
		return nil, fmt.Errorf("%w: INFO is refused, %s: grant +info, or waive the checks with server_checks=off (redisstore.SkipServerChecks)", driver.ErrUnsafe, waiver)
	} else if err != nil {
		return nil, s.diagnose(err)
	} else if err := s.checkServerKind(i); err != nil {
		return nil, err
	} else if err := clock.Err(); err != nil {
		return nil, s.diagnose(err)
	}
	for _, field := range []string{"run_id", "uptime_in_seconds", "evicted_keys"} {
		if !i.has(field) || len(i.text("run_id")) < 2 {
			return nil, fmt.Errorf("%w: INFO has no usable %s, %s: waive the checks with server_checks=off (redisstore.SkipServerChecks)", driver.ErrUnsafe, field, waiver)
		}
	}
	now, limit := time.Duration(clock.Val().UnixNano()), i.int("maxmemory")
	return &guard.Observation{
		// The uptime is in whole seconds, so this errs on the late side.
		Now: now, Started: min(now, now.Truncate(time.Second)-time.Duration(i.int("uptime_in_seconds")-1)*time.Second),
		RunID: i.text("run_id"), Loaded: i.int("rdb_last_load_keys_loaded") > 0, Durable: i.int("aof_enabled") == 1, Cluster: s.keys.cluster,
		ReplID: i.text("master_replid"), FormerReplID: pick(strings.Trim(i.text("master_replid2"), "0") == "", "", i.text("master_replid2")),
		Replicas: i.replicas(), FullSyncs: i.int("sync_full"), Hellos: n.sentinels.hellos(),
		Policy: pick(i.has("maxmemory_policy"), i.text("maxmemory_policy"), "unknown"), NearlyFull: limit > 0 && i.int("used_memory") > limit/10*9,
		Flushed: commands.calls("flushall")+commands.calls("flushdb")+commands.calls("swapdb") > 0, Swaps: commands.calls("swapdb"),
		Evicted: i.int("evicted_keys"), Commands: i.int("total_commands_processed"),
	}, nil
}

var connectionAge = re(` age=(\d+) `)

// readDetails completes an observation with what only some servers need to be asked. A question
// that is refused leaves the more cautious answer, or the one that clients already have.
func (n *node) readDetails(ctx context.Context, c *conn, key string, o *guard.Observation, stored, remembered *guard.State) {
	var cmds []redis.Cmder
	ask := func(wanted bool, cmd redis.Cmder) {
		if wanted {
			cmds = append(cmds, cmd)
		}
	}
	viaSentinel := n.rdb.Options().Addr == "FailoverClient"
	subscribers := redis.NewMapStringIntCmd(ctx, "pubsub", "numsub", helloChannel)
	ask(!o.Cluster && (viaSentinel || len(o.Replicas) > 0), subscribers)
	counter := redis.NewStringCmd(ctx, "get", counterBeside(key))
	ask(stored == nil || o.Now-stored.CreatedAt < driver.DefaultLease, counter)
	replicas := redis.NewStringCmd(ctx, "client", "list", "type", "replica")
	ask(stored != nil && stored.RunID != o.RunID && len(o.Replicas) > 0, replicas)
	fsync, duringRewrite := redis.NewMapStringStringCmd(ctx, "config", "get", "appendfsync"), redis.NewMapStringStringCmd(ctx, "config", "get", "no-appendfsync-on-rewrite")
	// The settings are read when a connection is new, and then only while they are the safe ones.
	askConfig := o.Durable && (c.runID == "" || remembered == nil || remembered.Durable)
	ask(askConfig, fsync)
	ask(askConfig, duringRewrite)
	if len(cmds) > 0 {
		c.do(ctx, n.timeout, cmds...)
	}
	o.LostAt = readLossMark(counter.Val(), o.RunID)
	for _, age := range connectionAge().FindAllStringSubmatch(replicas.Val(), -1) {
		seconds, _ := strconv.Atoi(age[1]) // the pattern has only digits
		o.FollowedFor = max(o.FollowedFor, time.Duration(seconds-1)*time.Second)
	}
	o.Sentinels = max(int(subscribers.Val()[helloChannel]), pick(viaSentinel, 1, 0))
	o.Durable = fsync.Val()["appendfsync"] == "always" && duringRewrite.Val()["no-appendfsync-on-rewrite"] == "no"
}
