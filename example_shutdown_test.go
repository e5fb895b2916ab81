package baton_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/store/memstore"
)

// A leader that shuts down hands over at once, if Lead has returned before Close is called.
func ExampleClient_Lead_shutdown() {
	store := memstore.New()
	serve := func() {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		locks := baton.New(store)
		defer locks.Close() // releases nothing, so it comes last

		var leader sync.WaitGroup
		defer leader.Wait()
		leader.Go(func() {
			err := locks.Lead(ctx, "scheduler", func(ctx context.Context, _ *baton.Hold) error {
				fmt.Println("leading")
				stop() // as a signal would
				<-ctx.Done()
				return nil
			})
			if ctx.Err() == nil {
				log.Print(err)
			}
		})
		<-ctx.Done()
	}
	serve()

	next := baton.New(store)
	defer next.Close()
	_, err := next.TryLock(context.Background(), "scheduler")
	fmt.Println("the next leader gets", err)
	// Output:
	// leading
	// the next leader gets <nil>
}
