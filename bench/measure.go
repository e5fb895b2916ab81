package main

import (
	"errors"
	"fmt"
	"runtime"
	"time"
)

// fleet is a contender's connected clients, in whichever language.
type fleet interface {
	compile(w workload, limit time.Duration) error // gives a JIT compiler, if there is one, time to work
	collectGarbage() error
	drive(plan) (sample, error)
	close() error
}

// launcher connects as many clients as the workload has.
type launcher func(*jvm, deployment, workload) (fleet, error)

// warmUp runs the workload for the JIT compilers of a contender and of its servers, once in a row. A server does not
// say when it is warm, so it gets the whole limit.
func warmUp(c contender, java *jvm, d deployment, w workload, limit time.Duration) error {
	f, err := c.launch(java, d, w)
	if err != nil {
		return err
	}
	defer f.close()
	end := time.Now().Add(limit)
	if err := f.compile(w, limit); err != nil {
		return err
	}
	if left := time.Until(end); d.inJava && left > 0 {
		_, err = f.drive(w.plan(left))
	}
	return err
}

// measure connects fresh clients, lets them fill their pools and times one sample.
func measure(c contender, java *jvm, d deployment, w workload, duration time.Duration) (sample, error) {
	f, err := c.launch(java, d, w)
	if err != nil {
		return sample{}, err
	}
	defer f.close()
	if _, err := f.drive(w.plan(duration / 5)); err != nil {
		return sample{}, fmt.Errorf("first cycles: %w", err)
	}
	if err := f.collectGarbage(); err != nil {
		return sample{}, err
	}
	p := w.plan(duration * time.Duration(max(w.stretch, 1)))
	runtime.GC()

	scriptsBefore := d.scriptTime()
	cpuBefore, errBefore := d.usedCPU()
	s, err := f.drive(p)
	cpuAfter, errAfter := d.usedCPU()
	s.serverCPU, s.scriptTime = cpuAfter-cpuBefore, d.scriptTime()-scriptsBefore
	if (c.role == subject || c.role == variant) && s.overlaps > 0 {
		err = fmt.Errorf("%d holds overlapped", s.overlaps)
	}
	return s, errors.Join(err, errBefore, errAfter)
}
