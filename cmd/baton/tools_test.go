//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

// These run the recipes for other tools, with the test's own paths and servers.

func TestFlockAndFreshRedisRecipes(t *testing.T) {
	s := newSite(t)
	s.write("job", "#!/bin/sh\necho ran \"$@\"\n", 0o700)
	s.recipe("In place of flock").exits(0).prints("ran --apply\n")
	line := shellBlocks(t, "docs/recipes.md", "A fresh Redis in CI")[0]
	s.command("sh", "-c", strings.Replace(line, "localhost:6379", testenv.StartRedis(t).Addr, 1)).start().exits(0).prints("ran\n")
}

func TestSystemdRecipe(t *testing.T) {
	s := newSite(t)
	s.write("job", "#!/bin/sh\necho running; exec sleep 60\n", 0o700)
	program, err := exec.LookPath("baton")
	if err != nil {
		t.Fatal(err)
	}
	unit := strings.NewReplacer("/usr/local/bin/baton", program, "/usr/local/bin", s.dir).Replace(codeBlocks(t, "docs/recipes.md", "A systemd unit", "ini")[0])
	if analyze, err := exec.LookPath("systemd-analyze"); err == nil {
		s.write("worker.service", unit, 0o644)
		if out, err := exec.Command(analyze, "verify", filepath.Join(s.dir, "worker.service")).CombinedOutput(); err != nil || strings.Contains(string(out), "worker.service") {
			t.Errorf("%v: %s", err, out)
		}
	}
	argv := strings.Fields(regexp.MustCompile("ExecStart=(.*)").FindStringSubmatch(unit)[1])
	first := s.command(argv...).start()
	s.eventually("the first host runs", func() bool { return first.stdout.String() != "" })
	second := s.command(argv...).start()
	s.eventually("the second host waits", func() bool { return len(s.status("worker").Waiters) == 1 })
	first.signal(syscall.SIGTERM)
	first.exits(143)
	s.eventually("the second host runs", func() bool { return second.stdout.String() != "" })
}

func TestCronJobRecipe(t *testing.T) {
	s := newSite(t)
	s.write("job", "#!/bin/sh\necho ran; test -e failed || ! touch failed\n", 0o700)
	manifest := strings.ReplaceAll(codeBlocks(t, "docs/recipes.md", "A Kubernetes CronJob", "yaml")[0], "/usr/local/bin", s.dir)
	var argv []string
	if err := json.Unmarshal([]byte(regexp.MustCompile("command: (.*)").FindStringSubmatch(manifest)[1]), &argv); err != nil {
		t.Fatal(err)
	}
	pod := func() *process {
		p := s.command(argv...)
		p.Env = append(p.Env, "TZ="+farFromMidnight())
		return p.start()
	}
	pod().exits(1).prints("ran\n")
	pod().exits(0).prints("ran\n")
	pod().exits(0).prints("")
}

func TestPythonRecipes(t *testing.T) {
	for i, library := range []string{"redis", "kazoo"} {
		t.Run(library, func(t *testing.T) {
			s := newSite(t)
			const python = "/usr/bin/python3" // the one that sees Debian's packages
			if exec.Command(python, "-c", "import "+library).Run() != nil {
				testenv.Require(t, "python3-"+library)
			}
			var addr string
			if library == "redis" {
				addr = testenv.StartRedis(t).Addr
				s.url = "redis://" + addr + "?restart_grace=0&prefix="
			} else {
				addr = testenv.StartZooKeeper(t).Addr
				s.url = testenv.ZooKeeperURL("/locks", addr)
			}
			host, port, _ := net.SplitHostPort(addr)
			const work = "import os, time\ndef work():\n    print('in', flush=True)\n    while not os.path.exists('go'): time.sleep(0.02)\n"
			script := fmt.Sprintf("%shost, port = %q, %s\n%s", work, host, port, codeBlocks(t, "docs/recipes.md", "Sharing a lock with Python", "python")[i])
			script = regexp.MustCompile(`(?m)^with `).ReplaceAllString(script, "print('asking', flush=True)\nwith ")

			holder := s.run("job", "-c", "echo held; exec sleep 60")
			s.eventually("baton holds", func() bool { return holder.stdout.String() != "" })
			p := s.command(python, "-c", script).start()
			s.eventually("Python asks", func() bool { return p.stdout.String() != "" })
			if time.Sleep(500 * time.Millisecond); p.stdout.String() != "asking\n" {
				t.Fatal("Python got in beside baton")
			}
			holder.signal(syscall.SIGTERM)
			s.eventually("Python holds", func() bool { return p.stdout.String() == "asking\nin\n" })
			s.run("-n", "job", "true").exits(1).says("another library")
			s.write("go", "", 0o600)
			p.exits(0)
			s.run("-n", "job", "true").exits(0)
		})
	}
}

func TestScriptRecipeUnderFaults(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct {
		job          string
		status, runs int
		stillHeld    bool
	}{
		"a step fails":            {job: "exit 3", status: 3, runs: 1},
		"the script is killed":    {job: "kill $PPID", status: -1, runs: 1, stillHeld: true},
		"the lock is revoked":     {job: `[ $(wc -l <log) = 1 ] || baton release --force deploy`, status: 75, runs: 2},
		"the store is down later": {job: `[ $(wc -l <log) = 1 ] || { mv $LOCKS $LOCKS.gone; touch $LOCKS; }`, runs: 2},
	} {
		for _, shell := range []string{"sh -c", "sh -ec", "bash -c"} {
			t.Run(name+", "+shell, func(t *testing.T) {
				s := newSite(t)
				s.write("job", "#!/bin/sh\necho ran >>log\n"+fault.job+"\n", 0o700)
				p := s.command(append(strings.Fields(shell), shellBlocks(t, "docs/recipes.md", "A lock across several commands")[0])...)
				p.Env = append(p.Env, "LOCKS="+strings.TrimPrefix(s.url, "file://"))
				p.start().exits(fault.status)
				if runs := strings.Count(s.read("log"), "ran"); runs != fault.runs {
					t.Errorf("%d steps ran, want %d", runs, fault.runs)
				}
				if fault.status != 0 && len(s.status("deploy").Holders) > 0 != fault.stillHeld {
					t.Errorf("the lock is %+v", s.status("deploy"))
				}
			})
		}
	}
}
