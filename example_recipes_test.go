package baton_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/store/memstore"
)

// A function that takes the lock can be called by one that has it.
func ExampleReentrant() {
	locks := baton.New(memstore.New())
	defer locks.Close()

	audit := func(ctx context.Context) error {
		return locks.Do(ctx, "account:7", func(context.Context, *baton.Hold) error {
			fmt.Println("audited")
			return nil
		}, baton.Reentrant())
	}
	err := locks.Do(context.Background(), "account:7", func(ctx context.Context, _ *baton.Hold) error {
		return audit(ctx) // ctx is the proof of ownership
	})
	fmt.Println(err)
	// Output:
	// audited
	// <nil>
}

// Write, then read what was written, with no other writer in between.
func ExampleHold_Downgrade() {
	locks := baton.New(memstore.New())
	defer locks.Close()
	ctx := context.Background()

	err := locks.Do(ctx, "index", func(held context.Context, h *baton.Hold) error {
		if err := h.Downgrade(held); err != nil {
			return err
		}
		_, err := locks.TryLock(ctx, "index")
		fmt.Println("a writer is kept out:", errors.Is(err, baton.ErrBusy))

		return locks.Do(ctx, "index", func(context.Context, *baton.Hold) error {
			fmt.Println("a reader is in")
			return nil
		}, baton.Shared())
	})
	fmt.Println(err)
	// Output:
	// a writer is kept out: true
	// a reader is in
	// <nil>
}

// Lock both accounts of a transfer, in whatever order they come.
func ExampleClient_LockAll() {
	locks := baton.New(memstore.New())
	defer locks.Close()
	ctx := context.Background()

	g, err := locks.LockAll(ctx, []string{"account:9", "account:7"})
	if err != nil {
		log.Print(err)
		return
	}
	// The work takes g.Context(), and g.Fence(name) for each account.
	_, err = locks.TryLockAll(ctx, []string{"account:1", "account:9"})
	fmt.Println("another transfer is kept out:", errors.Is(err, baton.ErrBusy))
	fmt.Println("unlock:", g.Unlock(ctx))
	// Output:
	// another transfer is kept out: true
	// unlock: <nil>
}

// Run a scheduler in one process at a time, until shutdown.
func ExampleClient_Lead() {
	locks := baton.New(memstore.New())
	defer locks.Close()
	ctx, shutDown := context.WithCancel(context.Background())
	defer shutDown()

	err := locks.Lead(ctx, "scheduler", func(ctx context.Context, _ *baton.Hold) error {
		info, err := locks.Inspect(ctx, "scheduler")
		if err != nil {
			return err
		}
		fmt.Println("the leader is", info.Holders[0].Label)
		shutDown()   // in place of a signal
		<-ctx.Done() // which also ends if the lock is lost
		return nil
	}, baton.Label("node-1"))
	fmt.Println(err)
	// Output:
	// the leader is node-1
	// context canceled
}
