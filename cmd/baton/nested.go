//go:build unix

package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
)

// holdsVariable lists the holds that a process runs under, outermost first, as
// words of the form DIGEST-OF-NAME:FENCE:PID. An entry is only a hint. It counts
// while the store shows that holder, which rules out other stores, however their
// URLs are spelt, and holds that have ended.
const holdsVariable = "BATON_HOLDS"

// deadlockPoll is the pace at which a nested waiter looks at the queue.
const deadlockPoll = 500 * time.Millisecond

// A holdID tells a hold from others on its name, and gives no power over it.
type holdID struct {
	fence int64
	pid   int
}

func namePrefix(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%x:", sum[:8])
}

// holdsEntry returns the environment's entry for a command that runs under hold.
func holdsEntry(name string, hold *baton.Hold) string {
	word := fmt.Sprintf("%s%d:%d", namePrefix(name), hold.Fence(), os.Getpid())
	return holdsVariable + "=" + strings.Join(append(strings.Fields(os.Getenv(holdsVariable)), word), " ")
}

// enclosingHolds returns the holds on name that this process was started under.
func enclosingHolds(name string) (holds []holdID) {
	for word := range strings.FieldsSeq(os.Getenv(holdsVariable)) {
		var id holdID
		if _, err := fmt.Sscanf(word, namePrefix(name)+"%d:%d", &id.fence, &id.pid); err == nil {
			holds = append(holds, id)
		}
	}
	return holds
}

// awaitDeadlock returns why the wait could never end, or nil when it has ended.
func (a *acquireFlags) awaitDeadlock(waiting context.Context, locks *baton.Client, name string, enclosing []holdID) error {
	for {
		if info, err := locks.Inspect(waiting, name); err == nil {
			if err := a.deadlock(info, enclosing); err != nil {
				return err
			}
		}
		select {
		case <-waiting.Done():
			return nil
		case <-time.After(deadlockPoll):
		}
	}
}

// deadlock returns an error if the lock cannot be had until an enclosing hold ends.
func (a *acquireFlags) deadlock(info baton.Info, enclosing []holdID) error {
	host, _ := os.Hostname()
	outer := slices.DeleteFunc(slices.Clone(info.Holders), func(c baton.Claim) bool {
		// A minimum hold is still listed when its process has gone.
		return !slices.Contains(enclosing, holdID{c.Fence, c.PID}) ||
			c.Host == host && errors.Is(syscall.Kill(c.PID, 0), syscall.ESRCH)
	})
	if len(outer) == 0 {
		return nil
	}
	if !fitsWith(outer, a.claim()) {
		return fmt.Errorf("%w: %q is held by the baton run that this command runs under (pid %d)", baton.ErrDeadlock, info.Name, outer[0].PID)
	}
	place := slices.IndexFunc(info.Waiters, func(c baton.Claim) bool { return c.Host == host && c.PID == os.Getpid() })
	for _, ahead := range info.Waiters[:max(place, 0)] {
		if !fitsWith(outer, ahead) {
			return fmt.Errorf("%w: %q goes first to %v, which waits for the baton run that this command runs under (pid %d)",
				baton.ErrDeadlock, info.Name, ahead, outer[0].PID)
		}
	}
	return nil
}

// claim describes what the flags ask for.
func (a *acquireFlags) claim() baton.Claim {
	switch {
	case a.limit > 0:
		return baton.Claim{Mode: driver.Permit.String(), Permits: 1, Limit: a.limit}
	case a.shared:
		return baton.Claim{Mode: driver.Shared.String()}
	}
	return baton.Claim{Mode: driver.Exclusive.String()}
}

// fitsWith reports whether c can hold beside holders, which all have one mode.
func fitsWith(holders []baton.Claim, c baton.Claim) bool {
	permits := c.Permits
	for _, h := range holders {
		permits += h.Permits
	}
	return c.Mode == holders[0].Mode && c.Mode != driver.Exclusive.String() && permits <= c.Limit
}
