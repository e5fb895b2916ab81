package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

const clientCount = 4

var errStuck = errors.New("no progress")

// A process is one life of a client.
type process struct {
	*testenv.Process
	cmd   *exec.Cmd
	stdin io.Closer
	read  chan struct{} // closed when all its reports are in the history
}

// spawn starts client i, in place of any process that it had.
func (r *run) spawn(i int) {
	check := func(err error) {
		if err != nil {
			r.t.Fatalf("start client %d: %v", i, err)
		}
	}
	text, err := json.Marshal(orders{i, withParams(r.url(i), r.params), r.seed + r.lives.Add(1)<<32, r.topology.modes, r.workload, !strings.Contains(r.url(i), "+quorum:"), r.calm})
	check(err)
	self, err := os.Executable()
	check(err)
	reports, stdout, err := os.Pipe()
	check(err)
	defer stdout.Close()
	p := &process{cmd: exec.Command(self), read: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), clientVariable+"="+string(text))
	p.cmd.Stdout, p.cmd.Stderr = stdout, os.Stderr
	p.stdin, err = p.cmd.StdinPipe()
	check(err)
	p.Process = testenv.StartProcess(r.t, p.cmd)
	r.t.Cleanup(p.Kill)
	r.clients[i] = p
	r.running.Add(1)

	go func() {
		defer close(p.read)
		defer r.running.Add(-1)
		defer reports.Close()
		for decoder := json.NewDecoder(reports); ; {
			var h hold
			if err := decoder.Decode(&h); err != nil {
				if !errors.Is(err, io.EOF) {
					r.fail(fmt.Errorf("read client %d: %w", i, err))
				}
				return
			}
			r.history.add(h)
		}
	}()
}

// kill ends client i with SIGKILL. It is a failure if the client has ended by itself.
func (r *run) kill(i int) {
	p := r.clients[i]
	p.Kill()
	<-p.read
	if p.cmd.ProcessState.ExitCode() > 0 {
		r.fail(fmt.Errorf("client %d ended with %v", i, p.cmd.ProcessState))
	}
}

// respawn replaces client i by a process that knows nothing of the store.
func (r *run) respawn(i int) {
	r.kill(i)
	r.spawn(i)
}

// bringStranger respawns a client that neither holds longName nor suffers a fault.
func (r *run) bringStranger() {
	holder := r.history.lastHolder(longName)
	for i := range clientCount {
		if i != holder && r.faulted[i].TryLock() {
			defer r.faulted[i].Unlock()
			r.respawn(i)
			return
		}
	}
}

// finish has every client lock every name once more, and exit.
func (r *run) finish() {
	for _, p := range r.clients {
		p.stdin.Close()
	}
	deadline := time.Now().Add(recoveryLimit)
	for i, p := range r.clients {
		for !p.Exited() && time.Now().Before(deadline) {
			time.Sleep(reportEvery)
		}
		if !p.Exited() {
			r.fail(fmt.Errorf("%w: client %d did not lock every name within %v of the last fault", errStuck, i, recoveryLimit))
		}
		r.kill(i)
		if !p.cmd.ProcessState.Success() {
			r.fail(fmt.Errorf("client %d did not finish: %v", i, p.cmd.ProcessState))
		}
	}
}
