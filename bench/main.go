// Bench times baton and its peers on throwaway Redis servers, and prints the medians as Markdown.
// It exits with status 1 if a contender fails or baton lets two holders in; a missed target is only reported.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

type config struct {
	rows, contenders regexp.Regexp
	rounds           int
	duration         time.Duration
	cpuProfile       string
}

func main() {
	var c config
	all := regexp.MustCompile("")
	flag.TextVar(&c.rows, "rows", all, "run the rows whose name matches this `regexp`")
	flag.TextVar(&c.contenders, "contenders", all, "run the contenders whose name matches this `regexp`")
	flag.IntVar(&c.rounds, "rounds", 5, "samples of each contender in each row")
	flag.DurationVar(&c.duration, "duration", time.Second, "length of a sample")
	flag.StringVar(&c.cpuProfile, "cpuprofile", "", "write a CPU profile of the whole run to this `file`")
	flag.Parse()

	var env testenv.Program
	defer env.Close()
	if err := run(&env, &c); err != nil {
		env.Fatalf("bench: %v", err)
	}
}

func run(env testenv.T, c *config) error {
	if c.rounds < 1 || c.duration <= 0 {
		return errors.New("-rounds and -duration must be positive")
	}
	rows, rowsErr := matching(workloads, &c.rows, func(w workload) string { return w.name })
	field, fieldErr := matching(contenders, &c.contenders, func(c contender) string { return c.name })
	if err := errors.Join(rowsErr, fieldErr); err != nil {
		return err
	}
	if c.cpuProfile != "" {
		profile, err := os.Create(c.cpuProfile)
		if err != nil {
			return err
		}
		defer profile.Close()
		if err := pprof.StartCPUProfile(profile); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	// Each contender has its own server, so that none pays for the keys or tracking tables that another leaves.
	var servers []*testenv.Redis
	for range field {
		servers = append(servers, testenv.StartRedis(env))
	}
	fmt.Printf("Medians of %d interleaved rounds of %v, on loopback. %s %s/%s, %d cores, Redis %s.\n", c.rounds, c.duration,
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), servers[0].Info("redis_version"))

	for _, w := range rows {
		results := make([]result, len(field))
		for round := range c.rounds {
			env.Logf("%s: round %d of %d", w.name, round+1, c.rounds)
			for turn := range field {
				i := (turn + round) % len(field)
				s, err := measure(servers[i], field[i], w, c.duration)
				if field[i].name == subject && s.overlaps > 0 {
					err = fmt.Errorf("%d holds overlapped", s.overlaps)
				}
				if err != nil {
					return fmt.Errorf("%s in row %s: %w", field[i].name, w.name, err)
				}
				results[i] = result{field[i], append(results[i].samples, s)}
			}
		}
		report(os.Stdout, w, results)
	}
	return nil
}

func matching[T any](table []T, pattern *regexp.Regexp, name func(T) string) ([]T, error) {
	matches := slices.DeleteFunc(slices.Clone(table), func(entry T) bool { return !pattern.MatchString(name(entry)) })
	if len(matches) > 0 {
		return matches, nil
	}
	var names []string
	for _, entry := range table {
		names = append(names, name(entry))
	}
	return nil, fmt.Errorf("%q matches none of %v", pattern, names)
}
