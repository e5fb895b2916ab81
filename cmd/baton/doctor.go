//go:build unix

package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/checkup"
	"github.com/batonlock/baton/store/pgstore"
)

const (
	slowRoundTrip = 50 * time.Millisecond
	// trialLimit bounds the waits of the trial lock, and the search for it.
	trialLimit = 5 * time.Second
)

func newDoctorCommand(store *storeFlag) *cobra.Command {
	var ddl bool
	doctor := &cobra.Command{
		Use:   "doctor",
		Short: "Check whether the store is fit for locks",
		Long: `Check whether the store is fit for locks.

It takes one lock with a random name, and changes no setting. Like any lock,
that one waits out a pause of the store: 3 s on a Redis that has no record of baton.
The exit status is 69 if locks would be refused, and 0 if there are only warnings.`,
		Example: `  BATON_PASSWORD=secret baton doctor --store redis://host:6379`,
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			opened, err := store.open(cmd.Context())
			if err != nil {
				return err
			}
			if !ddl {
				return report(examine(cmd.Context(), opened))
			}
			postgres, ok := opened.(*pgstore.Store)
			if !ok {
				return errors.New("--ddl is for a postgres:// store")
			}
			_, err = fmt.Print(postgres.DDL())
			return outputExit(err)
		},
	}
	doctor.Flags().BoolVar(&ddl, "ddl", false, "only print the SQL that creates baton's tables in PostgreSQL")
	return doctor
}

// A sessionKeeper lets the doctor see the session that its client opens.
type sessionKeeper struct {
	driver.Store
	session driver.Session
}

func (k *sessionKeeper) Open(l driver.Listener) driver.Session {
	k.session = k.Store.Open(l)
	return k.session
}

func examine(ctx context.Context, store driver.Store) []driver.Finding {
	keeper := &sessionKeeper{Store: store}
	client := baton.New(keeper)
	defer client.Close()
	name := "baton-doctor:" + rand.Text()

	var trips []time.Duration
	for range 5 {
		start := time.Now()
		if _, err := client.Inspect(ctx, name); err != nil {
			return []driver.Finding{refusal("reach", err, "check the store's address and password, and that it is up")}
		}
		trips = append(trips, time.Since(start))
	}
	slices.Sort(trips)
	trip := checkup.Fine("round trip", trips[2].Round(10*time.Microsecond).String())
	if trips[2] > slowRoundTrip {
		trip.Level, trip.Remedy = driver.Warn, "use a nearer store: a lock and its release take two of these"
	}
	findings := []driver.Finding{checkup.Fine("reach", "the store answers"), trip, tryLocking(ctx, client, name)}
	if err := trySearch(ctx, client, name); err != nil {
		findings = append(findings, checkup.Warning("listing", err.Error(), "to use baton ls on Redis, grant +scan"))
	}
	if examiner, ok := keeper.session.(driver.Examiner); ok {
		findings = append(findings, examiner.Examine(ctx)...)
	}
	return findings
}

// tryLocking takes, extends, waits for and hands over a lock, which needs every
// permission that locks need.
func tryLocking(ctx context.Context, client *baton.Client, name string) driver.Finding {
	hold, err := client.TryLock(ctx, name, baton.Label("baton doctor"))
	if err == nil {
		const waiters = 3
		turns := make(chan error, waiters)
		for range waiters {
			go func() {
				turns <- client.Do(ctx, name, func(context.Context, *baton.Hold) error { return nil }, baton.Wait(trialLimit))
			}()
			time.Sleep(30 * time.Millisecond) // lets it join the queue
		}
		err = cmp.Or(hold.Extend(ctx, driver.DefaultLease), hold.Unlock(ctx))
		for range waiters {
			err = cmp.Or(err, <-turns)
		}
	}
	if err != nil {
		return refusal("locking", err, "if the store is failing over, try again; else grant the permissions that baton's docs list for it")
	}
	return checkup.Fine("permissions", "a lock was taken, extended, handed over and released")
}

// trySearch does not mind a store that is too large to search in time.
func trySearch(ctx context.Context, client *baton.Client, name string) error {
	ctx, cancel := context.WithTimeout(ctx, trialLimit)
	defer cancel()
	for _, err := range client.List(ctx, name) {
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

func refusal(check string, err error, remedy string) driver.Finding {
	if errors.Is(err, baton.ErrUnsafe) {
		check, remedy = "safety", "" // the error ends with its remedy
	}
	// What comes before is the trial lock's name.
	_, detail, _ := strings.Cut(err.Error(), `": `)
	detail = cmp.Or(detail, err.Error())
	if d, ok := errors.AsType[*checkup.Diagnosis](err); ok && d.Remedy != "" {
		detail, remedy = strings.TrimSuffix(detail, ": "+d.Remedy), d.Remedy
	}
	return driver.Finding{Level: driver.Fail, Check: check, Detail: detail, Remedy: remedy}
}

func report(findings []driver.Finding) error {
	var rows table
	var verdict error
	for _, f := range findings {
		rows.add(string(f.Level), f.Check, printable(f.Detail))
		if f.Remedy != "" {
			rows.add("", "", "remedy: "+printable(f.Remedy))
		}
		if f.Level == driver.Fail {
			verdict = &exit{status: exitUnavailable, reason: errors.New("locks would be refused")}
		}
	}
	return cmp.Or(rows.print(os.Stdout), verdict)
}
