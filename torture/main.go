// Command torture runs client processes against a seeded schedule of faults, and
// checks their history for exclusion, permit limits, fencing, releases and liveness. See
// docs/testing.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

func main() {
	serveIfClient()
	c, err := parseFlags(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "torture:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process
	var program testenv.Program
	result := torture(ctx, &program, c)
	program.Close()
	fmt.Println(result)
	if result.err != nil {
		os.Exit(1)
	}
}

func parseFlags(args []string) (config, error) {
	c := config{workload: mixed}
	known := strings.Join(slices.Sorted(maps.Keys(topologies)), ", ")
	flags := flag.NewFlagSet("torture", flag.ExitOnError)
	flags.StringVar(&c.name, "topology", "", "servers to start: "+known+" (default standalone)")
	storeURL := flags.String("store", "", "`URL` of a running store, to torture with client faults only")
	flags.StringVar(&c.params, "params", "", "parameters to append to the store's URL, such as replicas=1")
	faults := flags.String("faults", "", "comma-separated faults to keep to (default all of the topology's), or none, which also checks the order of grants")
	flags.Uint64Var(&c.seed, "seed", uint64(rand.Uint32()), "seed of the schedule and the workload")
	flags.DurationVar(&c.duration, "duration", time.Minute, "how long to go on starting faults")
	flags.StringVar(&c.out, "out", os.TempDir(), "`directory` for the HTML view of a failure")
	_ = flags.Parse(args) // it exits on an error
	if c.calm = *faults == "none"; !c.calm {
		c.faults = strings.FieldsFunc(*faults, func(r rune) bool { return r == ',' })
	}

	switch {
	case flags.NArg() > 0:
		return c, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case c.duration <= 0:
		return c, errors.New("-duration must be positive")
	case *storeURL != "" && c.name != "":
		return c, errors.New("give -store or -topology, not both")
	case *storeURL != "":
		c.name, c.topology = "store", given(*storeURL)
		return c, nil
	case c.name == "":
		c.name = "standalone"
	}
	var ok bool
	if c.topology, ok = topologies[c.name]; !ok {
		return c, fmt.Errorf("unknown topology %q: want one of %s", c.name, known)
	}
	return c, nil
}
