//go:build unix

package main

import (
	"os"
	"testing"

	"github.com/batonlock/baton/internal/testenv"
)

func TestDoctorSaysWhatIsWaivedAndWhatAvoidsAPause(t *testing.T) {
	s, server := newSite(t), testenv.StartRedis(t, "--appendonly", "yes")
	s.url = server.URL() + "?server_checks=off"
	s.baton("doctor").exits(0).shows(`warn +server checks +waived.*restart`)
	s.url = server.URL() + "?restart_grace=0s"
	s.baton("doctor").exits(0).shows(`ok +persistence .*only by appendfsync always`)
	server.Client().ConfigSet(t.Context(), "appendfsync", "always")
	s.baton("doctor").exits(0).shows(`ok +persistence .*needs no pause`)
}

func TestDoctorNamesTheDisk(t *testing.T) {
	s, server := newSite(t), testenv.StartRedis(t, "--save", "3600", "1")
	if err := os.MkdirAll(server.Dir+"/dump.rdb/in the way", 0o700); err != nil {
		t.Fatal(err)
	}
	server.Client().BgSave(t.Context())
	s.eventually("the snapshot fails", func() bool { return server.Info("rdb_last_bgsave_status") == "err" })
	s.url = server.URL()
	s.baton("doctor").exits(69).shows(`fail .*MISCONF.*\n +remedy: Redis cannot write to its disk`)
}

func TestDoctorUnderSentinel(t *testing.T) {
	s, deployment := newSite(t), testenv.StartSentinel(t, 2)
	s.url = deployment.URL() + "?restart_grace=0s"
	s.baton("doctor").exits(0).shows(`ok +sentinels`, `ok +replicas +2 online, and a change waits for 2`)
	deployment.Primary().Client().Do(t.Context(), "acl", "setuser", "default", "-psubscribe")
	s.baton("doctor").exits(0).shows(`warn +sentinels.*\n +remedy: grant \+psubscribe`)
}
