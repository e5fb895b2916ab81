package redisstore

import (
	"context"
	"errors"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// quietTime is the silence after which the subscription is pinged, and then
	// given up.
	quietTime = 3 * time.Second

	minResubscribe = 50 * time.Millisecond
	maxResubscribe = 2 * time.Second
)

// subscribe starts listening on the session's channel, unless it already does.
// Messages only save time: without them, waiters poll.
func (s *session) subscribe() {
	s.subscribing.Do(func() { go s.stayListening() })
}

func (s *session) stayListening() {
	for pause := minResubscribe; ; pause = min(2*pause, maxResubscribe) {
		s.listen()
		if s.subscribed.Swap(false) {
			s.listener.CheckAll()
			pause = minResubscribe
		}
		select {
		case <-s.open.Done():
			return
		case <-time.After(pause):
		}
	}
}

// listen serves one subscription until it fails.
func (s *session) listen() {
	sub := s.rdb.Subscribe(s.open)
	defer sub.Close()
	defer context.AfterFunc(s.open, func() { _ = sub.Close() })() // ends a receive
	if sub.Subscribe(s.open, s.keys.channels()+s.id) != nil {
		return
	}
	for pinged := false; ; {
		msg, err := sub.ReceiveTimeout(s.open, quietTime)
		if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() && !pinged {
			pinged, err = true, sub.Ping(s.open)
		} else {
			pinged = false
		}
		if err != nil {
			return
		}
		switch msg := msg.(type) {
		case *redis.Subscription:
			s.subscribed.Store(true)
			s.listener.CheckAll() // for what was published until now
		case *redis.Message:
			s.hear(msg.Payload)
		}
	}
}

// hear passes on a script's word: a line for each claim, with its id alone, or
// with the fence, the span and the number of replicas of its grant.
func (s *session) hear(word string) {
	for line := range strings.Lines(word) {
		f := strings.Fields(line)
		if len(f) == 0 {
			continue
		}
		if len(f) == 4 && (s.replicas == 0 || s.replicas == anyReplica && f[3] == "0") {
			var p numbers
			if fence, span := p.int(f[1]), p.millis(f[2]); !p.failed {
				s.listener.Granted(f[0], fence, span)
				continue
			}
		}
		s.listener.Check(f[0])
	}
}
