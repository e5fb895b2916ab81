package baton_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/store/memstore"
)

// Every instance calls this at start-up. None goes on before the migration has succeeded.
func ExampleClient_Once() {
	locks := baton.New(memstore.New())
	defer locks.Close()
	for range 2 {
		ran, err := locks.Once(context.Background(), "migration:42", func(context.Context, *baton.Hold) error {
			fmt.Println("migrating")
			return nil
		}, baton.RetryFailed())
		fmt.Println(ran, err)
	}
	// Output:
	// migrating
	// true <nil>
	// false <nil>
}

// A bounded queue between processes. Its items are the bytes of the lock's value.
func ExampleWhen() {
	const room = 2
	ctx, store := context.Background(), memstore.New()

	// change waits until the queue is ready for an edit, and makes it.
	change := func(locks *baton.Client, ready func([]byte) bool, edit func([]byte) []byte) {
		var items []byte
		err := locks.Do(ctx, "queue", func(ctx context.Context, h *baton.Hold) error {
			return errors.Join(h.SetValue(ctx, edit(items), time.Hour), h.Broadcast(ctx))
		}, baton.When(func(ctx context.Context, _ *baton.Hold) (_ bool, err error) {
			items, err = locks.Value(ctx, "queue")
			return ready(items), err
		}))
		if err != nil {
			log.Fatal(err)
		}
	}

	producer, consumer := baton.New(store), baton.New(store)
	defer consumer.Close()
	go func() {
		defer producer.Close()
		for _, item := range []byte("baton") {
			change(producer, func(q []byte) bool { return len(q) < room }, func(q []byte) []byte { return append(q, item) })
		}
	}()
	var taken bytes.Buffer
	for range len("baton") {
		change(consumer, func(q []byte) bool { return len(q) > 0 }, func(q []byte) []byte { taken.WriteByte(q[0]); return q[1:] })
	}
	fmt.Println(&taken)
	// Output: baton
}

// A follower keeps track of the leader.
func ExampleClient_Watch() {
	ctx, locks := context.Background(), baton.New(memstore.New())
	defer locks.Close()
	if _, err := locks.Lock(ctx, "leader", baton.Label("node-1"), baton.TTL(time.Second)); err != nil {
		log.Fatal(err)
	}
	for info, err := range locks.Watch(ctx, "leader") {
		if err != nil || len(info.Holders) == 0 {
			fmt.Println("no leader")
			break
		}
		fmt.Println(info.Holders[0].Label, "leads")
	}
	// Output:
	// node-1 leads
	// no leader
}
