package main

import (
	"errors"
	"fmt"
	"runtime"
	"time"
)

// fleet is a contender's connected clients, in whichever language.
type fleet interface {
	warmUp(w workload, sampleDuration time.Duration) error
	drive(plan) (sample, error)
	close() error
}

// launcher connects as many clients as the workload has.
type launcher func(*jvm, deployment, workload) (fleet, error)

// measure connects fresh clients, warms them up and times one sample.
func measure(c contender, java *jvm, d deployment, w workload, duration time.Duration) (sample, error) {
	f, err := c.launch(java, d, w)
	if err != nil {
		return sample{}, err
	}
	defer f.close()
	if err := f.warmUp(w, duration); err != nil {
		return sample{}, fmt.Errorf("warm-up: %w", err)
	}
	p := w.plan(duration)
	runtime.GC()

	cpuBefore, errBefore := d.usedCPU()
	s, err := f.drive(p)
	cpuAfter, errAfter := d.usedCPU()
	s.serverCPU = cpuAfter - cpuBefore
	if c.role != peer && s.overlaps > 0 {
		err = fmt.Errorf("%d holds overlapped", s.overlaps)
	}
	return s, errors.Join(err, errBefore, errAfter)
}
