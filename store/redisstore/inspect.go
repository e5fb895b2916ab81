package redisstore

import (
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
	if err != nil {
		return driver.Queue{}, err
	}
	return queues[0], nil
}

// read returns the queues of the names, in one round trip to each node.
func (s *session) read(ctx context.Context, names []string) ([]driver.Queue, error) {
	keys := map[string][]string{} // by tag
	for _, name := range names {
		lock := s.keys.appendLock(nil, name)
		tag := s.keys.tag(lock)
		keys[tag] = append(keys[tag], string(lock), string(s.keys.appendQueue(nil, tag, name)))
	}
	_, script := s.layout.scripts()
	queues, err := detach.Call(ctx, readLimit, func() ([]driver.Queue, error) {
		pipe, cmds := s.rdb.Pipeline(), map[string]*redis.Cmd{}
		for tag := range keys {
			cmds[tag] = pipe.Eval(ctx, script, keys[tag])
		}
		if _, err := pipe.Exec(ctx); err != nil {
			return nil, err
		}
		var queues []driver.Queue
		for tag, cmd := range cmds {
			reply := fields{cmd.Val()}.array(0)
			var p numbers
			now := p.int(reply.array(0).text(0))*1000 + p.int(reply.array(0).text(1))/1000
			for i := range len(keys[tag]) / 2 {
				queues = append(queues, parseQueue(keys[tag][2*i][len(s.keys.prefix):], now, reply.array(i+1)))
			}
		}
		return queues, nil
	})
	if err != nil {
		return nil, driver.Unavailable(err)
	}
	return queues, nil
}

// parseQueue reads one lock in the reply of inspect.lua.
func parseQueue(name string, now int64, lock fields) driver.Queue {
	q := driver.Queue{Name: name}
	if ttl := lock.int(0); ttl != -2 {
		var ours bool
		if q.Holders, ours = parseHolders(name, lock.text(1), now, ttl); !ours {
			q.Holders = foreignHolder(name, ttl)
		} else if lock.int(3) > 0 {
			q.Holders = append(q.Holders, foreignHolder(name, ttl)...)
		}
	}
	alive := map[string]bool{}
	members := lock.array(2)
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

// List leaves out foreign keys: under an empty prefix they are the program's data.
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
				if len(q.Holders) > 0 && !q.Holders[0].Foreign && !yield(q, nil) {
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
			yield(nil, driver.Unavailable(err))
		}
	}
}

func (s *session) primaries(ctx context.Context) (primaries []*redis.Client, err error) {
	if s.only != nil {
		return []*redis.Client{s.only.patient.rdb}, nil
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
