package redisstore

import (
	"cmp"
	"context"
	"iter"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/detach"
)

const (
	scanPage = 500
	// readLimit bounds a call of the program's client, which may have no timeout.
	readLimit = 5 * time.Second
)

func (s *session) Inspect(ctx context.Context, name string) (driver.Queue, error) {
	queues, err := s.read(ctx, []string{name})
	return queues[0], err
}

// read returns the queues of the names, in a few calls to each node.
func (s *session) read(ctx context.Context, names []string) (queues []driver.Queue, failure error) {
	ops, queues := make([]*op, len(names)), make([]driver.Queue, len(names))
	for i, name := range names {
		ops[i] = s.newOp(inspect, &driver.Claim{Name: name})
	}
	s.do(ctx, ops...)
	for i, o := range ops {
		if o.gaveUp == nil {
			queues[i] = parseQueue(names[i], o.rest)
		}
		failure = cmp.Or(failure, o.finish())
	}
	return queues, failure
}

// parseQueue reads an inspection: the time, the TTL of what another library has in the key
// or -2, baton's holders, and the members of the queue key with their scores.
func parseQueue(name string, lock fields) driver.Queue {
	now := lock.int(0)
	q := driver.Queue{Name: name, Holders: parseHolders(name, lock.text(2), now)}
	if ttl := lock.int(1); ttl != -2 && len(lock) > 0 {
		q.Holders = append(q.Holders, foreignHolder(name, ttl)...)
	}
	alive := map[string]bool{}
	members := lock.array(3)
	for i := 0; i+1 < len(members); i += 2 {
		score, _ := strconv.ParseFloat(members.text(i+1), 64)
		if score < 0 {
			alive[members.text(i)] = -int64(score) > now
		} else if c, session, ok := parseRecord(name, members.text(i)); ok && alive[session] {
			c.MinHold = 0
			q.Waiters = append(q.Waiters, driver.Entry{Claim: c, Age: age(int64(score), now)})
		}
	}
	return q
}

// List leaves out foreign keys that nobody waits for: under an empty prefix they are the program's data.
func (s *session) List(ctx context.Context, prefix string) iter.Seq2[driver.Queue, error] {
	return func(yield func(driver.Queue, error) bool) {
		for names, err := range s.scan(ctx, prefix) {
			var queues []driver.Queue
			if err == nil {
				queues, err = s.read(ctx, names)
			}
			if err != nil {
				yield(driver.Queue{}, err)
				return
			}
			for _, q := range queues {
				if len(q.Holders) > 0 && (!q.Holders[0].Foreign || len(q.Waiters) > 0) && !yield(q, nil) {
					return
				}
			}
		}
	}
}

// scan yields, page by page and primary by primary, the names that have a key.
func (s *session) scan(ctx context.Context, prefix string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		primaries, err := detach.Call(ctx, readLimit, func() ([]*redis.Client, error) { return s.primaries(ctx) })
		for i, cursor := 0, uint64(0); err == nil && i < len(primaries); {
			var page *redis.ScanCmd
			page, err = detach.Call(ctx, readLimit, func() (*redis.ScanCmd, error) {
				cmd := primaries[i].Scan(ctx, cursor, s.keys.pattern(prefix), scanPage)
				return cmd, cmd.Err()
			})
			if err != nil {
				break
			}
			var keys, names []string
			if keys, cursor = page.Val(); cursor == 0 {
				i++
			}
			for _, key := range keys {
				if name := strings.TrimPrefix(key, s.keys.prefix); name != "" && utf8.ValidString(name) {
					names = append(names, name)
				}
			}
			if len(names) > 0 && !yield(names, nil) {
				return
			}
		}
		if err != nil {
			yield(nil, s.diagnose(err))
		}
	}
}

func (s *session) primaries(ctx context.Context) (primaries []*redis.Client, err error) {
	if s.only != nil {
		return []*redis.Client{s.only.rdb}, nil
	}
	var mu sync.Mutex
	err = s.rdb.(*redis.ClusterClient).ForEachMaster(ctx, func(_ context.Context, rdb *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		primaries = append(primaries, rdb)
		return nil
	})
	return primaries, err
}
