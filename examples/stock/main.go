// Stock has several processes sell items from a counter that only a lock protects.
//
//	go run ./examples/stock                               # sells exactly 1,000
//	go run ./examples/stock -no-lock                      # oversells, and exits 1
//	go run ./examples/stock -store redis://localhost:6379
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/store"
)

const (
	items   = 1000
	sellers = 4
)

var (
	storeURL = flag.String("store", "", "`URL` of the lock store (default: files in a temporary directory)")
	noLock   = flag.Bool("no-lock", false, "sell without the lock")
	counter  = flag.String("sell-from", "", "be one seller, with the counter in this `file`")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	run := runShop
	if *counter != "" {
		run = runSeller
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// runSeller sells until nothing is left, and prints how many it sold.
func runSeller(ctx context.Context) error {
	s, err := store.Open(ctx, *storeURL)
	if err != nil {
		return err
	}
	locks := baton.New(s)
	defer locks.Close()

	stock, err := os.OpenFile(*counter, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer stock.Close()

	for sold := 0; ; sold++ {
		if *noLock {
			err = sellOne(ctx, stock)
		} else {
			err = locks.Do(ctx, "stock", func(ctx context.Context, _ *baton.Hold) error {
				return sellOne(ctx, stock)
			})
		}
		if errors.Is(err, errSoldOut) {
			fmt.Print(sold)
			return nil
		} else if err != nil {
			return err
		}
	}
}

var errSoldOut = errors.New("sold out")

// sellOne reads the counter and then writes it, so two at once sell the same item.
func sellOne(ctx context.Context, stock *os.File) error {
	var count [8]byte
	if _, err := stock.ReadAt(count[:], 0); err != nil {
		return err
	}
	left := binary.BigEndian.Uint64(count[:])
	if left == 0 {
		return errSoldOut
	}
	time.Sleep(time.Millisecond) // the customer pays
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	_, err := stock.WriteAt(encode(left-1), 0)
	return err
}

func encode(count uint64) []byte { return binary.BigEndian.AppendUint64(nil, count) }

// runShop fills the counter, starts the sellers, and adds up their sales.
func runShop(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "stock")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "counter")
	if err := os.WriteFile(path, encode(items), 0o600); err != nil {
		return err
	}
	if *storeURL == "" {
		*storeURL = (&url.URL{Scheme: "file", Path: filepath.Join(dir, "locks")}).String()
	}

	sales, errs := make([]int, sellers), make([]error, sellers)
	var wg sync.WaitGroup
	for i := range sellers {
		wg.Go(func() { sales[i], errs[i] = startSeller(ctx, path) })
	}
	wg.Wait()
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return fmt.Errorf("seller %d: %w", i+1, errs[i])
	}

	total := 0
	for i, sold := range sales {
		fmt.Printf("seller %d sold %d\n", i+1, sold)
		total += sold
	}
	fmt.Printf("sold %d of %d\n", total, items)
	if total != items {
		return fmt.Errorf("oversold by %d", total-items)
	}
	return nil
}

// startSeller runs this program again as one seller, and returns its sales.
func startSeller(ctx context.Context, path string) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(ctx, self, "-sell-from", path, "-store", *storeURL, fmt.Sprint("-no-lock=", *noLock))
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(out))
}
