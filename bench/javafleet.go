package main

import (
	"fmt"
	"strings"
	"time"
)

const (
	// hotCycles is past the 15,000 calls after which HotSpot gives a method to its optimizing compiler.
	hotCycles = 20_000
	// quietShare is the part of a warm-up run that the compilers may have worked for, and still count as finished.
	quietShare = 0.02
)

// javaFleet is a fleet in the JVM, which runs only while it has one.
type javaFleet struct {
	*jvm
	lock string
}

// inJava makes a fleet of a lock that Bench.java knows by this name.
func inJava(lock string) launcher {
	return func(j *jvm, d deployment, w workload) (fleet, error) {
		if err := j.wake(); err != nil {
			return nil, err
		}
		f := &javaFleet{j, lock}
		request := fmt.Sprintf("connect %s %d %d %d %s", lock, w.clients, w.callersEach, peerTTL.Milliseconds(), strings.Join(d.addrs, " "))
		_, err := ask[bool](j, request, 0)
		return f, err
	}
}

// compile runs w until its code is hot and the compilers have gone quiet.
func (f *javaFleet) compile(w workload, limit time.Duration) error {
	run, cycles := min(limit, time.Second), 0.0
	for start := time.Now(); time.Since(start) < limit; {
		before, err := ask[time.Duration](f.jvm, "compiled", 0)
		if err != nil {
			return err
		}
		s, err := f.drive(w.plan(run))
		if err != nil {
			return err
		}
		after, err := ask[time.Duration](f.jvm, "compiled", 0)
		if err != nil {
			return err
		}
		if cycles += s.totalCycles(); cycles >= hotCycles && (after-before).Seconds() <= quietShare*run.Seconds() {
			return nil
		}
	}
	f.env.Logf("%s is not fully warm after -jitlimit %v: its figures may understate it", f.lock, limit)
	return nil
}

func (f *javaFleet) collectGarbage() error {
	_, err := ask[bool](f.jvm, "collect", 0)
	return err
}

func (f *javaFleet) drive(p plan) (sample, error) {
	request := fmt.Sprintf("drive %d %d %d", p.duration, p.hold, p.pause)
	for _, names := range p.steps {
		request += " " + strings.Join(names, ",")
	}
	tallies, err := ask[[]tally](f.jvm, request, p.duration)
	return newSample(p.duration, tallies), err
}

func (f *javaFleet) close() error {
	defer f.process.Freeze()
	_, err := ask[bool](f.jvm, "close", 0)
	return err
}
