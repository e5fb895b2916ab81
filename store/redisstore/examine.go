package redisstore

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/checkup"
	"github.com/batonlock/baton/internal/detach"
)

const examineWait = 2 * time.Second

var _ driver.Examiner = (*session)(nil)

func (s *session) Examine(ctx context.Context) []driver.Finding {
	primaries, err := detach.Call(ctx, readLimit, func() ([]*redis.Client, error) { return s.primaries(ctx) })
	if err != nil {
		return []driver.Finding{checkup.Warning("servers", err.Error(), "check that every primary is up")}
	}
	findings := []driver.Finding{s.examinePubSub(ctx)}
	for _, rdb := range primaries {
		found, err := detach.Call(ctx, readLimit, func() ([]driver.Finding, error) { return s.examineServer(ctx, rdb) })
		if err != nil {
			found = []driver.Finding{checkup.Warning("settings", "cannot be read: "+err.Error(), "grant +info and +time")}
		}
		for _, f := range found {
			if s.keys.cluster {
				f.Detail = rdb.Options().Addr + ": " + f.Detail
			}
			findings = append(findings, f)
		}
	}
	return findings
}

func (s *session) examinePubSub(ctx context.Context) driver.Finding {
	ctx, cancel := context.WithTimeout(ctx, examineWait)
	defer cancel()
	_, err := detach.Call(ctx, readLimit, func() (*redis.Message, error) {
		sub := s.rdb.Subscribe(ctx, s.channel)
		defer sub.Close()
		if _, err := sub.ReceiveTimeout(ctx, examineWait); err != nil {
			return nil, err
		}
		if err := s.rdb.Publish(ctx, s.channel, "").Err(); err != nil {
			return nil, err
		}
		return sub.ReceiveMessage(ctx)
	})
	if err != nil {
		return checkup.Warning("pub/sub", "no message came through, so waiters poll: "+err.Error(),
			fmt.Sprintf("grant +subscribe +publish &%s*, and use no proxy that lacks pub/sub", s.keys.prefix))
	}
	return checkup.Fine("pub/sub", "messages arrive")
}

func (s *session) examineServer(ctx context.Context, rdb *redis.Client) ([]driver.Finding, error) {
	info := rdb.InfoMap(ctx)
	if err := info.Err(); err != nil {
		return nil, err
	}
	sent := time.Now()
	clock, err := rdb.Time(ctx).Result()
	if err != nil {
		return nil, err
	}
	return []driver.Finding{s.examineReplicas(info), examinePersistence(info), examineEviction(info), checkup.Clock(clock, sent)}, nil
}

func (s *session) examineReplicas(info *redis.InfoCmd) driver.Finding {
	online := 0
	for _, value := range info.Val()["Replication"] {
		if strings.Contains(value, "state=online") {
			online++
		}
	}
	demanded := -1
	if s.settings.Replicas != nil {
		demanded = *s.settings.Replicas
	}
	switch {
	case online < demanded:
		return checkup.Warning("replicas", fmt.Sprintf("%d online, and %d are demanded", online, demanded), "bring the others back, or lower replicas=")
	case online == 0:
		return checkup.Fine("replicas", "none, so there is no failover")
	case demanded == 0:
		return checkup.Warning("replicas", fmt.Sprintf("%d online but not waited for, so a failover can let two holders in", online), "remove replicas=0")
	case demanded < 0 && !s.checked:
		return checkup.Warning("replicas", fmt.Sprintf("%d online but not seen, so a failover can let two holders in", online), "add replicas=1")
	}
	return checkup.Fine("replicas", fmt.Sprintf("%d online, and grants wait for %d", online, max(demanded, 1)))
}

func examinePersistence(info *redis.InfoCmd) driver.Finding {
	if info.Item("Persistence", "aof_enabled") == "1" {
		return checkup.Fine("persistence", "append-only file")
	}
	return checkup.Warning("persistence", "no append-only file, so a restart forgets holds whose process has ended", "set appendonly yes")
}

func examineEviction(info *redis.InfoCmd) driver.Finding {
	policy := info.Item("Memory", "maxmemory_policy")
	if limit, _ := strconv.ParseInt(info.Item("Memory", "maxmemory"), 10, 64); limit == 0 || policy == "noeviction" {
		return checkup.Fine("eviction", "keys are never evicted")
	}
	return checkup.Warning("eviction", fmt.Sprintf("%s can evict a held lock, and has evicted %s keys", policy, info.Item("Stats", "evicted_keys")),
		"set maxmemory-policy noeviction")
}
