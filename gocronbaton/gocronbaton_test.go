package gocronbaton_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/robfig/cron/v3"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/gocronbaton"
	"github.com/batonlock/baton/store/memstore"
)

const skew = 30 * time.Millisecond

// onThreeHosts starts three schedulers some time apart, and demands one run for each of three ticks a minute apart.
func onThreeHosts(t *testing.T, start func(t *testing.T, locks *baton.Client, host int, job func()) (stop func())) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		var runs atomic.Int32
		for host := range 3 {
			locks := baton.New(store)
			defer locks.Close()
			time.Sleep(skew)
			defer start(t, locks, host, func() { runs.Add(1) })()
		}
		time.Sleep(3*time.Minute + time.Second)
		if got := runs.Load(); got != 3 {
			t.Errorf("3 ticks ran %d times", got)
		}
	})
}

func startGocron(t *testing.T, job func(), option gocron.SchedulerOption) (stop func()) {
	scheduler, err := gocron.NewScheduler(option)
	if err == nil {
		_, err = scheduler.NewJob(gocron.DurationJob(time.Minute), gocron.NewTask(job), gocron.WithName("report"))
	}
	if err != nil {
		t.Fatal(err)
	}
	scheduler.Start()
	return func() {
		if err := scheduler.Shutdown(); err != nil {
			t.Error(err)
		}
	}
}

func TestLocker(t *testing.T) {
	onThreeHosts(t, func(t *testing.T, locks *baton.Client, _ int, job func()) func() {
		return startGocron(t, job, gocron.WithDistributedLocker(gocronbaton.NewLocker(locks, 10*time.Second)))
	})
}

func TestElectorHandsOnBetweenTicks(t *testing.T) {
	onThreeHosts(t, func(t *testing.T, locks *baton.Client, host int, job func()) func() {
		elector := gocronbaton.NewElector(locks, "scheduler")
		if host == 0 {
			time.AfterFunc(90*time.Second, elector.Close)
		}
		stop := startGocron(t, job, gocron.WithDistributedElector(elector))
		return func() { stop(); elector.Close() }
	})
}

// A late schedule fires on each minute, as a host with a slow clock would.
type late time.Duration

func (l late) Next(t time.Time) time.Time {
	return t.Truncate(time.Minute).Add(time.Minute + time.Duration(l))
}

func TestOncePer(t *testing.T) {
	onThreeHosts(t, func(_ *testing.T, locks *baton.Client, host int, job func()) func() {
		scheduler := cron.New()
		scheduler.Schedule(late(time.Duration(host)*skew), gocronbaton.OncePer(locks, "report", time.Minute)(cron.FuncJob(job)))
		scheduler.Start()
		return func() { <-scheduler.Stop().Done() }
	})
}
