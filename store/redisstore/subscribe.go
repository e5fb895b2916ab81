package redisstore

import (
	"context"
	"errors"
	"math"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// idleTimeout is the silence after which a subscription is pinged, and then
	// given up. It is also how long most topics are kept.
	idleTimeout = 3 * time.Second
	forEver     = time.Duration(math.MaxInt64)

	minResubscribe = 50 * time.Millisecond
	maxResubscribe = 2 * time.Second
)

// A subscriber keeps one pub/sub connection while it has topics. Messages only
// save time: without them, waiters poll.
type subscriber struct {
	open    context.Context
	rdb     redis.UniversalClient
	kind    channelKind
	changed chan struct{}
	absent  atomic.Bool // the server has no channels of this kind, so no message is missed

	mu      sync.Mutex
	topics  map[string]*topic // by channel
	running bool
}

type channelKind int

const (
	plainChannels channelKind = iota
	shardedChannels
	patterns
)

type topic struct {
	// onMessage gets each message, and an empty one when some may have been missed.
	onMessage func(message string)
	keep      time.Duration // after it was last wanted
	wanted    time.Time
	requested bool
	confirmed bool
}

func newSubscriber(open context.Context, rdb redis.UniversalClient, kind channelKind) *subscriber {
	return &subscriber{open: open, rdb: rdb, kind: kind, changed: make(chan struct{}, 1), topics: map[string]*topic{}}
}

// want subscribes to the channel unless that is done, and reports whether its
// messages arrive.
func (s *subscriber) want(channel string, keep time.Duration, hear func(string)) bool {
	if s.absent.Load() {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.topics[channel]
	if t == nil {
		t = &topic{onMessage: hear, keep: keep}
		s.topics[channel] = t
		select {
		case s.changed <- struct{}{}:
		default:
		}
	}
	if t.wanted = time.Now(); !s.running {
		s.running = true
		go s.run()
	}
	return t.confirmed
}

func (s *subscriber) run() {
	for pause := minResubscribe; s.serve(); pause = min(2*pause, maxResubscribe) {
		if s.forget() {
			pause = minResubscribe
		}
		select {
		case <-s.open.Done():
			return
		case <-time.After(pause):
		}
	}
}

// serve keeps one connection's channels in step with the topics. It reports
// whether it failed, as opposed to being needed no more.
func (s *subscriber) serve() (failed bool) {
	conn := s.rdb.Subscribe(s.open)
	subscribe, unsubscribe := conn.Subscribe, conn.Unsubscribe
	switch s.kind {
	case shardedChannels:
		subscribe, unsubscribe = conn.SSubscribe, conn.SUnsubscribe
	case patterns:
		subscribe, unsubscribe = conn.PSubscribe, conn.PUnsubscribe
	}
	var reading sync.WaitGroup
	defer reading.Wait()
	defer conn.Close()
	broken, sweep := make(chan struct{}), time.NewTicker(idleTimeout)
	defer sweep.Stop()
	for started := false; ; {
		add, drop, needed := s.changes()
		if !needed {
			return false
		}
		// One by one, since a sharded command must stay within a slot.
		for _, channel := range drop {
			if unsubscribe(s.open, channel) != nil {
				return true
			}
		}
		for _, channel := range add {
			if subscribe(s.open, channel) != nil {
				return true
			}
		}
		if !started {
			started = true
			reading.Go(func() {
				defer close(broken)
				s.read(conn)
			})
		}
		select {
		case <-s.changed:
		case <-sweep.C:
		case <-broken:
			return true
		case <-s.open.Done():
			return false
		}
	}
}

func (s *subscriber) changes() (add, drop []string, needed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for channel, t := range s.topics {
		switch {
		case now.Sub(t.wanted) > t.keep:
			delete(s.topics, channel)
			if t.requested {
				drop = append(drop, channel)
			}
		case !t.requested:
			t.requested, add = true, append(add, channel)
		}
	}
	s.running = len(s.topics) > 0
	return add, drop, s.running
}

// forget marks every topic as not subscribed, and reports whether any was.
func (s *subscriber) forget() bool {
	var interrupted []*topic
	s.mu.Lock()
	for _, t := range s.topics {
		if t.confirmed {
			interrupted = append(interrupted, t)
		}
		t.requested, t.confirmed = false, false
	}
	s.mu.Unlock()
	for _, t := range interrupted {
		t.onMessage("")
	}
	return len(interrupted) > 0
}

func (s *subscriber) read(conn *redis.PubSub) {
	for pinged := false; ; {
		msg, err := conn.ReceiveTimeout(s.open, idleTimeout)
		if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() && !pinged {
			pinged, err = true, conn.Ping(s.open)
		} else {
			pinged = false
		}
		if err != nil {
			s.absent.Store(s.kind == shardedChannels && isRefusal(err) && !redis.IsPermissionError(err))
			return
		}
		var t *topic
		var payload string
		s.mu.Lock()
		switch msg := msg.(type) {
		case *redis.Message:
			t, payload = s.topics[msg.Channel], msg.Payload
		case *redis.Subscription:
			// The server also unsubscribes by itself, from a slot that has moved.
			if t = s.topics[msg.Channel]; t != nil {
				t.confirmed = !strings.HasSuffix(msg.Kind, "unsubscribe")
			}
		}
		s.mu.Unlock()
		if t != nil {
			t.onMessage(payload)
		}
	}
}
