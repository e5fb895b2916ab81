package main

import (
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

// A postgresPair is a primary and a standby. Each client has a link that follows the primary.
type postgresPair struct {
	t                testenv.T
	primary, standby *testenv.Postgres
	replication      *testenv.Proxy
	links            [clientCount]*testenv.Proxy
}

func startPostgres(t testenv.T) stage {
	p := &postgresPair{t: t, primary: testenv.StartPostgres(t)}
	// The clients' role has the settings that a lock could least afford.
	p.primary.Query(`ALTER ROLE postgres SET synchronous_commit = off; ALTER ROLE postgres SET default_transaction_isolation = 'repeatable read';
		ALTER ROLE postgres SET idle_session_timeout = '2s'; ALTER ROLE postgres SET lock_timeout = '100ms'`)
	p.addStandby()
	for i := range p.links {
		p.links[i] = testenv.StartProxy(t, p.primary.Addr)
	}
	return stage{func(client int) string { return testenv.PostgresURL(p.links[client].Addr) }, p.faults()}
}

func (p *postgresPair) addStandby() {
	p.replication = testenv.StartProxy(p.t, p.primary.Addr)
	p.standby = testenv.StartStandby(p.t, p.replication.Addr)
}

// setSynchronous returns once the standby has all that was committed before.
func (p *postgresPair) setSynchronous(names string) {
	p.primary.Query("ALTER SYSTEM SET synchronous_standby_names = '" + names + "'")
	p.primary.Query("SELECT pg_reload_conf()")
	if names != "" {
		testenv.Eventually(p.t, recoveryLimit, "a synchronous standby", func() bool {
			return p.primary.Query("SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'") == "1"
		})
		time.Sleep(time.Second) // for the commits that began before the setting was read
	}
}

func (p *postgresPair) failOver() {
	p.replication.Refuse()
	p.primary.Crash()
	p.primary = p.standby
	p.primary.Promote()
	p.setSynchronous("")
	for _, link := range p.links {
		link.Redirect(p.primary.Addr)
		link.Reset()
	}
	p.addStandby()
}

func (p *postgresPair) faults() []fault {
	onLink := func(name string, harm func(dice, *testenv.Proxy)) fault {
		return fault{name, func(r *run, rng dice) {
			link := p.links[r.victim(rng)]
			harm(rng, link)
			rng.sleep(300*time.Millisecond, 2*shortLease)
			link.SetLatency(0)
			link.Redirect(p.primary.Addr)
			link.Heal()
		}}
	}
	return []fault{
		onLink("cut", func(_ dice, link *testenv.Proxy) { link.Blackhole() }),
		onLink("latency", func(rng dice, link *testenv.Proxy) {
			link.SetLatency(rng.between(5*time.Millisecond, 200*time.Millisecond))
		}),
		onLink("drop-reply", func(rng dice, link *testenv.Proxy) {
			link.SetLatency(20 * time.Millisecond) // so that a reply is likely to be on its way
			for range 8 {
				rng.sleep(100*time.Millisecond, 400*time.Millisecond)
				link.Reset()
			}
		}),
		onLink("standby", func(_ dice, link *testenv.Proxy) {
			link.Redirect(p.standby.Addr)
			link.Reset()
		}),
		{"crash", func(_ *run, rng dice) {
			p.primary.Crash()
			rng.sleep(0, shortLease)
			p.primary.Start()
		}},
		{"failover", func(*run, dice) {
			p.setSynchronous("*")
			p.failOver()
		}},
		{"failover-lagging", func(r *run, rng dice) {
			r.rollBack(func() {
				p.setSynchronous("*") // so that the standby lacks only what follows
				p.setSynchronous("")
				p.replication.Refuse()
				rng.sleep(200*time.Millisecond, shortLease)
				p.failOver()
			})
		}},
		{"cancel-commit", func(r *run, rng dice) {
			p.setSynchronous("*")
			p.replication.Refuse()
			for range 10 {
				rng.sleep(0, 200*time.Millisecond)
				p.primary.Query("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
			}
			p.failOver()
		}},
	}
}
