package redisstore

import (
	"context"
	"fmt"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

var _ interface {
	driver.ValueKeeper
	driver.Watcher
} = (*session)(nil)

// Value is checked as a write is, so that it shows nothing that a failover could undo.
func (s *session) Value(ctx context.Context, k driver.Key) (driver.Value, error) {
	o := s.newOp(getValue, &driver.Claim{Name: k.Name})
	o.value = s.keys.value(o.tag, k)
	s.do(ctx, o)
	var encoded string
	if o.gaveUp == nil {
		encoded = o.rest.text(1)
	}
	if err := o.finish(); err != nil {
		return driver.Value{}, err
	}
	return driver.DecodeValue([]byte(encoded))
}

// SetValue sends the request that lua/value.lua describes.
func (s *session) SetValue(ctx context.Context, w driver.Write) error {
	o := s.newOp(setValue, &w.Holder)
	o.value = s.keys.value(o.tag, w.Key())
	o.request = append(fmt.Appendf(o.request, "\n%d %d\n", times.Millis(w.Life), pick(w.Announce, 1, 0)), w.Value.Encode()...)
	s.do(ctx, o)
	return o.finish()
}

// Watch listens on the channel that is named as the key that changes. The scripts publish a
// change of holders only while the lock's queue is marked, and never in Redisson's layout.
func (s *session) Watch(ctx context.Context, k driver.Key) (driver.Watch, error) {
	if k.Kind == "" && s.redisson {
		return driver.Watch{}, nil
	}
	tag, _ := s.keys.tag(s.keys.appendLock(nil, k.Name))
	channel, id := pick(k.Kind == "", s.keys.appendQueue(nil, tag, k.Name), s.keys.value(tag, k)), k.ID()
	if !s.subscriber.want(string(channel), driver.WatchLife, func(string) { s.listener.Check(id) }) {
		return driver.Watch{}, nil
	}
	var err error
	if k.Kind == "" {
		err = s.apply(ctx, watch, &driver.Claim{Name: k.Name, ID: "none"})
	}
	return driver.Watch{For: driver.WatchLife / 3 * 2}, err
}
