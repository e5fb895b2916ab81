package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// The release is built without cgo, where os/user falls back on the environment.
func TestLocalIsOnePlaceWhateverTheEnvironment(t *testing.T) {
	if os.Geteuid() != 0 || testing.Short() {
		t.Skip("it builds the command again, and needs root to start it as another user")
	}
	s := newSite(t)
	const uid = 60123
	top, err := os.MkdirTemp("", "baton") // t.TempDir is closed to others
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(top) })
	s.dir = top
	build := exec.Command("go", "build", "-buildvcs=false", "-o", top, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	if err := os.Chown(top, uid, uid); err != nil {
		t.Fatal(err)
	}
	acquire := func(env ...string) *process {
		p := s.command(filepath.Join(top, "baton"), "acquire", "--store", "local", "-n", "--ttl", "1h", "x")
		p.Env, p.SysProcAttr.Credential = append(env, "PATH="+top), &syscall.Credential{Uid: uid, Gid: uid}
		return p.start()
	}
	environments := [][]string{{"USER=u", "HOME=" + top + "/a"}, {"USER=root", "HOME=" + top + "/b"}, {}}
	for _, env := range environments {
		acquire(env...).exits(69).says("user database", "file://")
	}

	// The user is now in a directory service, which only getent can see.
	s.write("getent", fmt.Sprintf("#!/bin/sh\necho u:x:%d:%[1]d::%s/home:/bin/sh\n", uid, top), 0o755)
	acquire("USER=u", "HOME="+top+"/home").exits(0)
	for _, env := range environments {
		acquire(env...).exits(1).says("busy")
	}
	if places, _ := filepath.Glob(top + "/*/.local/state/baton/host*"); len(places) != 1 {
		t.Errorf("the store is in %v", places)
	}
}
