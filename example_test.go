package baton_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/store/memstore"
)

// Do is the usual way: it unlocks whatever the function does, and reports a loss.
func ExampleClient_Do() {
	locks := baton.New(memstore.New())
	defer locks.Close()

	stock := 10
	err := locks.Do(context.Background(), "stock:42", func(ctx context.Context, _ *baton.Hold) error {
		stock-- // real work takes ctx, which ends if the lock is lost
		return ctx.Err()
	})
	fmt.Println(stock, err)
	// Output: 9 <nil>
}

// Wait for as long as it takes, unless the user presses Ctrl-C.
func ExampleClient_Lock() {
	locks := baton.New(memstore.New())
	defer locks.Close()

	ctx, interrupt := signal.NotifyContext(context.Background(), os.Interrupt)
	defer interrupt()

	h, err := locks.Lock(ctx, "report")
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println("first caller holds the lock")

	time.AfterFunc(10*time.Millisecond, interrupt) // in place of Ctrl-C
	_, err = locks.Lock(ctx, "report")
	fmt.Println("second caller interrupted:", errors.Is(err, context.Canceled))

	fmt.Println("unlock:", h.Unlock(ctx)) // it works though ctx has ended
	// Output:
	// first caller holds the lock
	// second caller interrupted: true
	// unlock: <nil>
}

// Try once, and learn who is in the way.
func ExampleClient_TryLock() {
	locks := baton.New(memstore.New())
	defer locks.Close()
	ctx := context.Background()

	h, err := locks.TryLock(ctx, "backup", baton.Label("nightly"))
	if err != nil {
		log.Print(err)
		return
	}

	_, err = locks.TryLock(ctx, "backup")
	if busy, ok := errors.AsType[*baton.BusyError](err); ok {
		fmt.Println("held by", busy.Holders[0].Label)
	}
	fmt.Println("unlock:", h.Unlock(ctx))
	// Output:
	// held by nightly
	// unlock: <nil>
}

// Try for three seconds.
func ExampleWait() {
	locks := baton.New(memstore.New())
	defer locks.Close()
	ctx := context.Background()

	// Someone else has the lock for a moment.
	if _, err := locks.Lock(ctx, "order:7", baton.TTL(100*time.Millisecond)); err != nil {
		log.Print(err)
		return
	}

	h, err := locks.Lock(ctx, "order:7", baton.Wait(3*time.Second))
	switch {
	case errors.Is(err, baton.ErrBusy):
		fmt.Println("still busy after 3 s")
	case err != nil:
		log.Print(err)
	default:
		fmt.Println("got the lock")
		fmt.Println("unlock:", h.Unlock(ctx))
	}
	// Output:
	// got the lock
	// unlock: <nil>
}

// Take a lock for 60 seconds in one process, and release it in another.
func ExampleClient_Unlock() {
	store := memstore.New()
	ctx := context.Background()

	web := baton.New(store)
	h, err := web.TryLock(ctx, "member:7", baton.TTL(60*time.Second))
	web.Close() // the lock stands
	if err != nil {
		log.Print(err)
		return
	}
	token := h.Token() // send it along with the job

	worker := baton.New(store)
	defer worker.Close()
	fmt.Println(worker.Unlock(ctx, "member:7", token))
	fmt.Println(worker.Unlock(ctx, "member:7", token))
	// Output:
	// <nil>
	// baton: unlock "member:7": lock not held
}
