// Bank moves money between accounts from several processes, under locks in the database that
// has the accounts. One process is stopped past its lease between reading the balances and
// writing them. The total stays exact, because Check refuses its transaction.
//
//	go run ./examples/bank postgres://localhost/test
//	go run ./examples/bank -no-check postgres://localhost/test
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/store/pgstore"
)

const (
	accounts, opening = 3, 1000
	tellers           = 3
	lease             = 2 * time.Second
)

var (
	noCheck = flag.Bool("no-check", false, "trust the lease alone")
	teller  = flag.Int("teller", 0, "be this teller, and not the bank")
)

func main() {
	flag.Parse()
	if err := run(context.Background(), flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string) error {
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	if *teller > 0 {
		return work(ctx, pool)
	}

	_, err = pool.Exec(ctx, fmt.Sprintf(`DROP TABLE IF EXISTS example_accounts;
		CREATE TABLE example_accounts AS SELECT id, %d AS balance FROM generate_series(0, %d) id`, opening, accounts-1))
	if err != nil {
		return err
	}
	results := make(chan error)
	for i := range tellers {
		cmd := exec.Command(os.Args[0], append([]string{fmt.Sprint("-teller=", i+1)}, os.Args[1:]...)...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		go func() { results <- cmd.Run() }()
	}
	for range tellers {
		err = errors.Join(err, <-results)
	}
	var total int
	err = errors.Join(err, pool.QueryRow(ctx, "SELECT sum(balance) FROM example_accounts").Scan(&total))
	if fmt.Printf("the bank has %d of %d\n", total, accounts*opening); err == nil && total != accounts*opening {
		return errors.New("money was made or lost")
	}
	return err
}

// work makes transfers for as long as the first teller's pause lasts.
func work(ctx context.Context, pool *pgxpool.Pool) error {
	store, err := pgstore.New(pool)
	if err != nil {
		return err
	}
	locks := baton.New(store)
	defer locks.Close()
	for end := time.Now().Add(2 * lease); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		from := rand.IntN(accounts)
		to := (from + 1) % accounts
		names := []string{fmt.Sprint("account:", from), fmt.Sprint("account:", to)}
		held, err := locks.LockAll(ctx, names, baton.Lease(lease))
		if err != nil {
			return err
		}
		err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			return transfer(ctx, tx, from, to, func() error {
				if *teller == 1 {
					pause()
				}
				if *noCheck {
					return nil
				}
				return errors.Join(store.Check(ctx, tx, held.Hold(names[0])), store.Check(ctx, tx, held.Hold(names[1])))
			})
		})
		_ = held.Unlock(ctx) // the transaction's result is what counts, and a release that fails is retried
		if errors.Is(err, baton.ErrLost) {
			fmt.Printf("teller %d was refused\n", *teller)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// transfer reads and writes in separate steps, as a program does that decides something between them.
func transfer(ctx context.Context, tx pgx.Tx, from, to int, beforeWriting func() error) error {
	var fromBalance, toBalance int
	const read, write = "SELECT balance FROM example_accounts WHERE id = $1", "UPDATE example_accounts SET balance = $2 WHERE id = $1"
	if err := errors.Join(tx.QueryRow(ctx, read, from).Scan(&fromBalance), tx.QueryRow(ctx, read, to).Scan(&toBalance)); err != nil {
		return err
	}
	if err := beforeWriting(); err != nil {
		return err
	}
	amount := rand.IntN(fromBalance + 1)
	_, debitErr := tx.Exec(ctx, write, from, fromBalance-amount)
	_, creditErr := tx.Exec(ctx, write, to, toBalance+amount)
	return errors.Join(debitErr, creditErr)
}

// pause stops this whole process, renewals and all, as a suspended machine would.
func pause() {
	script := fmt.Sprintf("kill -STOP %[1]d; sleep %[2]v; kill -CONT %[1]d", os.Getpid(), (lease * 5 / 2).Seconds())
	if err := exec.Command("sh", "-c", script).Run(); err != nil {
		log.Fatal(err)
	}
}
