package drivertest

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/batonlock/baton"
)

var inspectTests = []func(*env){
	busyAndInspectSayWhoHolds,
	inspectShowsModesAndWaitersInOrder,
	listMatchesPrefixesLiterally,
}

func busyAndInspectSayWhoHolds(e *env) {
	const label = "nightly \"report\"\n\x00,:|\\ 订单"
	host, err := os.Hostname()
	e.ok(err)
	start := time.Now()
	h, c := e.take(e.client(), baton.Label(label), baton.TTL(time.Minute)), e.client()
	time.Sleep(moment)
	_, err = c.TryLock(e.Context(), name)
	busy, ok := errors.AsType[*baton.BusyError](err)
	if !ok {
		e.Fatalf("got %v, want a BusyError", err)
	}
	info := e.inspect(c)
	if shown := fmt.Sprintf("%v %+v %#v", err, info, info); strings.Contains(shown, h.Token()) {
		e.Errorf("the token shows in %s", shown)
	}
	if info.Name != name || len(info.Holders) != 1 || len(info.Waiters) != 0 || info.Holders[0].Fence != h.Fence() {
		e.Fatalf("Inspect gave %#v, want the holder of fence %d", info, h.Fence())
	}
	if e.NoDetails {
		return
	}
	if len(busy.Holders) != 1 {
		e.Fatalf("busy with holders %v, want one", busy.Holders)
	}
	for _, got := range []baton.Claim{busy.Holders[0], info.Holders[0]} {
		want := baton.Claim{Mode: "exclusive", Host: host, PID: os.Getpid(), Label: label, Fence: h.Fence(), Age: got.Age, Left: got.Left}
		if got != want {
			e.Errorf("holder is %#v, want %#v", got, want)
		}
		if got.Age < moment-rounding || got.Age > time.Since(start)+rounding || got.Left <= 0 || got.Left > time.Minute {
			e.Errorf("after %v of a minute, age is %v and %v is left", time.Since(start), got.Age, got.Left)
		}
	}
}

func inspectShowsModesAndWaitersInOrder(e *env) {
	e.skipIf(e.NoOrder || e.NoShared || e.NoPermits || e.NoDetails, "order, all modes and details")
	a, b := e.client(), e.client()
	e.take(a, baton.Permits(2, 3), baton.Label("holder"))
	e.queue(b, baton.Label("first"))
	e.queue(a, baton.Shared(), baton.Label("second"))
	e.queue(b, baton.Permits(1, 3), baton.Label("third"))
	info := e.inspect(a)
	var got []string
	for _, c := range slices.Concat(info.Holders, info.Waiters) {
		got = append(got, fmt.Sprintf("%s %s %d/%d %t", c.Label, c.Mode, c.Permits, c.Limit, c.Fence > 0))
	}
	want := []string{"holder permit 2/3 true", "first exclusive 0/0 false", "second shared 0/0 false", "third permit 1/3 false"}
	if !slices.Equal(got, want) {
		e.Fatalf("claims are %q, want %q", got, want)
	}
}

// lists demands that List yield these names, each with a holder.
func (e *env) lists(c *baton.Client, prefix string, want ...string) {
	e.Helper()
	var got []string
	for info, err := range c.List(e.Context(), prefix) {
		e.ok(err)
		if len(info.Holders) == 0 {
			e.Errorf("List gave %q with no holder", info.Name)
		}
		got = append(got, info.Name)
	}
	slices.Sort(got)
	if !slices.Equal(slices.Compact(got), slices.Sorted(slices.Values(want))) {
		e.Fatalf("List(%q) gave %q, want %q", prefix, got, want)
	}
}

func listMatchesPrefixesLiterally(e *env) {
	a, b := e.client(), e.client()
	names := []string{"a", "a/b", "ab", "a*c", "a?", "[a]", `a\b`, "{a}b", "b", "订单:1"}
	for _, name := range names {
		_, err := a.Lock(e.Context(), name)
		e.ok(err)
	}
	for _, prefix := range []string{"", "a", "a/", "a*", "a?", "[a]", `a\`, "{", "{a}", "订", "*", "c"} {
		e.lists(b, prefix, slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, prefix) })...)
	}
	for _, err := range b.List(e.Context(), "") {
		e.ok(err)
		break // which panics if the store yields again
	}
}
