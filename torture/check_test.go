package main

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/batonlock/baton/driver"
)

func held(c class, fence int64, from, to time.Duration) hold {
	return hold{Name: "a", Mode: c.mode, Permits: c.permits, Fence: fence, From: from, To: to}
}

var (
	exclusive = class{mode: driver.Exclusive}
	shared    = class{mode: driver.Shared}
	one       = class{driver.Permit, 1}
	two       = class{driver.Permit, 2}
)

// readers returns n shared holds, one after another from time 100, with fences from 100.
func readers(n int) (holds []hold) {
	for i := range n {
		from := time.Duration(100 + 2*i)
		holds = append(holds, held(shared, int64(100+i), from, from+1))
	}
	return holds
}

func TestCheck(t *testing.T) {
	elsewhere := held(exclusive, 1, 2, 4)
	elsewhere.Name = "b"
	extended := held(exclusive, 1, 1, 2)
	extended.Promised = 5
	for name, test := range map[string]struct {
		holds []hold
		want  error
	}{
		"in turn":                   {[]hold{held(exclusive, 1, 1, 2), held(shared, 2, 3, 4), held(one, 3, 5, 6)}, nil},
		"distinct names":            {[]hold{held(exclusive, 2, 1, 3), elsewhere}, nil},
		"readers in any order":      {[]hold{held(shared, 2, 1, 3), held(shared, 1, 2, 4)}, nil},
		"permits up to the limit":   {[]hold{held(two, 2, 1, 3), held(one, 1, 2, 4)}, nil},
		"two writers":               {[]hold{held(exclusive, 1, 1, 3), held(exclusive, 2, 2, 4)}, errOverlap},
		"after an extension":        {[]hold{extended, held(exclusive, 2, 6, 7)}, nil},
		"within an extension":       {[]hold{extended, held(exclusive, 2, 3, 4)}, errOverlap},
		"writer within a reader":    {[]hold{held(shared, 1, 1, 4), held(exclusive, 2, 2, 3)}, errOverlap},
		"reader and permit":         {[]hold{held(shared, 1, 1, 3), held(one, 2, 2, 4)}, errOverlap},
		"over the limit":            {[]hold{held(one, 1, 1, 9), held(one, 2, 2, 8), held(two, 3, 3, 7)}, errLimit},
		"falling fence":             {[]hold{held(exclusive, 2, 1, 2), held(exclusive, 1, 3, 4)}, errFence},
		"repeated fence":            {[]hold{held(shared, 1, 1, 2), held(exclusive, 1, 3, 4)}, errFence},
		"falling fence of permits":  {[]hold{held(two, 2, 1, 2), held(two, 1, 3, 4)}, errFence},
		"fence of an earlier part":  {append(readers(1000), held(exclusive, 1, 1, 2), held(shared, 1, 9000, 9001)), errFence},
		"overlap longer than parts": {append(readers(1000), held(shared, 1, 1, 9000), held(exclusive, 5000, 8000, 8001)), errOverlap},
	} {
		t.Run(name, func(t *testing.T) {
			view := filepath.Join(t.TempDir(), "view.html")
			if err := check(test.holds, view); !errors.Is(err, test.want) {
				t.Fatalf("got %v, want %v", err, test.want)
			}
			if _, err := os.Stat(view); (err == nil) != (test.want != nil) {
				t.Errorf("want a view only of a failure; Stat gives %v", err)
			}
		})
	}
}

func TestCheckReleases(t *testing.T) {
	released := held(exclusive, 1, 10, 20)
	released.Released = 22
	stuck := released
	stuck.StillHeld = 30
	for name, test := range map[string]struct {
		hold      hold
		rollbacks []span
		want      error
	}{
		"released":          {released, nil, nil},
		"stuck":             {stuck, nil, errUnreleased},
		"rolled back":       {stuck, []span{{15, 25}}, nil},
		"between rollbacks": {stuck, []span{{5, 15}, {25, 28}}, errUnreleased},
	} {
		if err := checkReleases([]hold{test.hold}, test.rollbacks); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

func TestLongHistoryIsCutAtQuietPoints(t *testing.T) {
	events := 0
	for _, p := range partition(readers(1000)) {
		if events += len(p.events); len(p.events) > partEvents+2 {
			t.Errorf("a part has %d events", len(p.events))
		}
	}
	if events != 2000 {
		t.Errorf("the parts have %d events, want 2000", events)
	}
}
