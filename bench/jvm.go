package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

// replyTimeout bounds the wait for a JVM that is stuck.
const replyTimeout = time.Minute

// jvm is the one process that runs Bench.java, so that what it compiles in one sample serves the next. It starts when
// first needed, and is stopped with a signal while others are timed.
type jvm struct {
	env testenv.T

	process  *testenv.Process
	requests io.Writer
	replies  *os.File
}

func (j *jvm) wake() error {
	if j.process != nil {
		j.process.Thaw()
		return nil
	}
	cmd := testenv.Java(j.env, "-XX:+UseParallelGC", "-Xms512m", "-Xmx512m", "-XX:+AlwaysPreTouch", "-XX:-UsePerfData",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "Bench")
	requests, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	replies, stdout, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdout.Close()
	cmd.Stdout, cmd.Stderr = stdout, os.Stderr
	j.process = testenv.StartProcess(j.env, cmd)
	j.requests, j.replies = requests, replies
	j.env.Cleanup(func() {
		j.process.Kill()
		replies.Close()
	})
	return nil
}

// ask sends Bench.java a request that should take about as long as expected, and returns its reply.
func ask[Reply bool | time.Duration | []tally](j *jvm, request string, expected time.Duration) (reply Reply, err error) {
	if err := j.replies.SetReadDeadline(time.Now().Add(expected + replyTimeout)); err != nil {
		return reply, err
	}
	if _, err := fmt.Fprintln(j.requests, request); err != nil {
		return reply, fmt.Errorf("write to the JVM: %w", err)
	}
	if err := json.NewDecoder(j.replies).Decode(&reply); err != nil {
		return reply, fmt.Errorf("read from the JVM: %w", err)
	}
	return reply, nil
}
