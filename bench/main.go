// Bench times baton and its peers on throwaway servers, and prints the medians as Markdown.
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

// briefRounds keeps the many rows beyond the headline ones within minutes.
const briefRounds = 3

type config struct {
	rows, contenders   regexp.Regexp
	rounds             int
	duration, jitLimit time.Duration
	cpuProfile         string
	scale              bool
}

func main() {
	var c config
	all := regexp.MustCompile("")
	flag.TextVar(&c.rows, "rows", all, "run the rows whose name matches this `regexp`")
	flag.TextVar(&c.contenders, "contenders", all, "run the contenders whose name matches this `regexp`")
	flag.IntVar(&c.rounds, "rounds", 5, "samples of each contender in each row")
	flag.DurationVar(&c.duration, "duration", time.Second, "length of a sample")
	flag.DurationVar(&c.jitLimit, "jitlimit", 10*time.Second, "longest warm-up of Java clients and servers, once for each row and contender")
	flag.StringVar(&c.cpuProfile, "cpuprofile", "", "write a CPU profile of the whole run to this `file`")
	flag.BoolVar(&c.scale, "scale", false, "measure the cost of many waiters, holds and names, in place of the rows")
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
	if c.scale {
		return runScale(env, c)
	}
	chosen, err := c.choose(rows)
	if err != nil {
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

	fmt.Printf("Medians of %d interleaved rounds of %v; beyond the first three rows, of %d rounds of %v. %s %s/%s, %d cores.\n",
		c.rounds, c.duration, min(c.rounds, briefRounds), c.duration/2,
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	java := &jvm{env: env}
	var lines []summary
	for _, r := range chosen {
		results, err := runRow(env, c, java, r)
		if err != nil {
			return err
		}
		lines = append(lines, summarise(r, results)...)
	}
	writeSummary(os.Stdout, lines)
	return nil
}

// rowEnv lets a row stop its servers before the next row starts.
type rowEnv struct {
	testenv.T
	cleanups testenv.Program
}

func (e *rowEnv) Cleanup(f func()) { e.cleanups.Cleanup(f) }

func runRow(env testenv.T, c *config, java *jvm, r row) (results []result, err error) {
	servers := &rowEnv{T: env}
	env.Cleanup(servers.cleanups.Close)
	defer servers.cleanups.Close()

	// Each contender has its own servers, so that none pays for the keys or tracking tables that another leaves.
	var deployments []deployment
	for _, entrant := range r.contenders {
		deploy := r.deploy
		if entrant.role == local {
			deploy = directory
		}
		d := deploy(servers)
		d.scratch = servers.TempDir()
		deployments = append(deployments, d)
		results = append(results, result{contender: entrant})
	}
	env.Logf("%s: warm-up", r.name)
	for i, entrant := range r.contenders {
		if err := warmUp(entrant, java, deployments[i], r.work, c.jitLimit); err != nil {
			return nil, fmt.Errorf("%s in row %s: warm-up: %w", entrant.name, r.name, err)
		}
	}
	rounds, duration := c.rounds, c.duration
	if !slices.ContainsFunc(headlineRows, func(h row) bool { return h.name == r.name }) {
		rounds, duration = min(rounds, briefRounds), duration/2
	}
	for round := range rounds {
		env.Logf("%s: round %d of %d", r.name, round+1, rounds)
		for turn := range results {
			i := (turn + round) % len(results)
			s, err := measure(r.contenders[i], java, deployments[i], r.work, duration)
			if err != nil {
				return nil, fmt.Errorf("%s in row %s: %w", r.contenders[i].name, r.name, err)
			}
			results[i].samples = append(results[i].samples, s)
		}
	}
	fmt.Printf("\n### %s\n\n%s.\n", r.title, deployments[0].title)
	report(os.Stdout, r.targets, results)
	return results, nil
}

// choose returns the rows and contenders that the flags select. A row that is left with no contender is dropped.
func (c *config) choose(all []row) ([]row, error) {
	named, err := matching(all, &c.rows, func(r row) string { return r.name })
	var chosen []row
	for _, r := range named {
		if r.contenders, err = matching(r.contenders, &c.contenders, func(c contender) string { return c.name }); err == nil {
			chosen = append(chosen, r)
		}
	}
	if len(chosen) == 0 {
		return nil, err
	}
	return chosen, nil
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
