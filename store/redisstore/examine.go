package redisstore

import (
	"cmp"
	"context"
	"fmt"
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
		return []driver.Finding{checkup.Warning("servers", s.diagnose(err).Error(), "check that every primary is up")}
	}
	findings := []driver.Finding{s.examinePubSub(ctx)}
	if !s.checked {
		findings = append(findings, checkup.Warning("server checks", "waived, so a restart, a flush, an eviction or, without replicas=, a failover can let two holders in",
			"remove server_checks=off, if the server allows INFO"))
	}
	for _, rdb := range primaries {
		found, err := detach.Call(ctx, readLimit, func() ([]driver.Finding, error) { return s.examineServer(ctx, rdb) })
		if err != nil {
			found = []driver.Finding{checkup.Warning("settings", "cannot be read: "+err.Error(), "")}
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
		return checkup.Warning("pub/sub", "no message came through, so waiters poll",
			fmt.Sprintf("grant +subscribe +publish &%s*, and use no proxy that lacks pub/sub", s.keys.prefix))
	}
	return checkup.Fine("pub/sub", "messages arrive")
}

// examineServer reports what the guard of a new client makes of one primary.
func (s *session) examineServer(ctx context.Context, rdb *redis.Client) ([]driver.Finding, error) {
	n := newNode(s, rdb)
	defer n.pool.interrupt(nil)
	c, v, err := n.ready(ctx)
	if err != nil {
		return nil, err
	}
	clock, report, sent := redis.NewTimeCmd(ctx, "time"), redis.NewStringCmd(ctx, "info"), time.Now()
	if c.do(ctx, n.timeout, clock, report); clock.Err() != nil {
		return nil, s.diagnose(clock.Err())
	}
	findings, i := []driver.Finding{checkup.Clock(clock.Val(), sent)}, info(report.Val())
	if !i.has("role") {
		return findings, nil // INFO is denied, which the doctor's trial lock has reported, or the checks are waived
	}
	if v.state != nil && v.state.Sentinels > 0 && s.settings.Replicas == nil {
		findings = append(findings, examineSentinels(ctx, rdb))
	}
	return append(findings, s.examineReplicas(len(i.replicas()), v.judge(time.Now(), s).Acks),
		examinePersistence(i, v.state != nil && v.state.Durable), examineEviction(i)), nil
}

func examineSentinels(ctx context.Context, rdb *redis.Client) driver.Finding {
	sub := rdb.PSubscribe(ctx, helloChannel)
	defer sub.Close()
	if _, err := sub.ReceiveTimeout(ctx, examineWait); cmp.Or(err, rdb.PubSubNumSub(ctx, helloChannel).Err()) != nil {
		return checkup.Warning("sentinels", "cannot be heard or counted, which the guard needs once a replica is lost",
			"grant +psubscribe +pubsub|numsub &"+helloChannel)
	}
	return checkup.Fine("sentinels", "can be heard and counted")
}

func (s *session) examineReplicas(online, awaited int) driver.Finding {
	switch {
	case online < awaited:
		return checkup.Warning("replicas", fmt.Sprintf("%d online, and %d are demanded", online, awaited), "bring the others back, or lower replicas=")
	case online == 0:
		return checkup.Fine("replicas", "none, so there is no failover")
	case awaited == 0 && (s.settings.Replicas != nil || !s.checked):
		return checkup.Warning("replicas", fmt.Sprintf("%d online but not waited for, so a failover can let two holders in", online),
			pick(s.checked, "remove replicas=0", "write replicas=1"))
	}
	return checkup.Fine("replicas", fmt.Sprintf("%d online, and a change waits for %d", online, awaited))
}

func examinePersistence(i info, durable bool) driver.Finding {
	const always = "appendfsync always and no-appendfsync-on-rewrite no, where CONFIG GET shows them"
	if durable {
		return checkup.Fine("persistence", "every change is synced to disk, so a restart needs no pause")
	} else if i.int("aof_enabled") == 1 {
		return checkup.Fine("persistence", "append-only file; the pause after a restart is avoided only by "+always)
	}
	return checkup.Warning("persistence", "no append-only file, so a restart forgets holds whose process has ended",
		"set appendonly yes; the pause after a restart is avoided only by "+always)
}

func examineEviction(i info) driver.Finding {
	policy := i.text("maxmemory_policy")
	if i.text("maxmemory") == "0" || policy == "noeviction" {
		return checkup.Fine("eviction", "keys are never evicted")
	}
	return checkup.Warning("eviction", fmt.Sprintf("%s can evict a held lock, and has evicted %d keys", cmp.Or(policy, "an unknown policy"), i.int("evicted_keys")),
		"set maxmemory-policy noeviction")
}
