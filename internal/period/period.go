// Package period divides time as cron does: by the clock on the wall of each host.
package period

import (
	"fmt"
	"time"
)

// zoneSpread is the most by which two hosts' clocks can differ, and both be right.
const zoneSpread = 26 * time.Hour

// A Period is a stretch of time in which something runs once. The zero Period never ends.
type Period struct {
	Length time.Duration `json:"period_ns,omitempty"`
	// Begins is the reading of the local clock at its start, written as if that were UTC. Hosts
	// therefore agree on it, whatever their skew or time zone.
	Begins time.Time `json:"period_begins,omitzero"`

	zone *time.Location
}

// Of returns the period of that length in which t lies.
func Of(t time.Time, length time.Duration) Period {
	if length == 0 {
		return Period{}
	}
	_, seconds := t.Zone()
	offset := time.Duration(seconds) * time.Second
	if length <= time.Hour {
		offset %= time.Hour // the hour that daylight saving repeats has runs of its own
	}
	return Period{length, t.UTC().Add(offset).Truncate(length), t.Location()}
}

// CoveredBy reports whether a run that began at start, in the period last, leaves p none to make.
func (p Period) CoveredBy(last Period, start time.Time) (bool, error) {
	if p.Length == 0 {
		return true, nil
	}
	if last.Length != p.Length {
		last = Of(start.In(p.zone), p.Length)
	}
	if last.Begins.Sub(p.Begins) > p.Length+zoneSpread {
		return false, fmt.Errorf("the last run began at %s, which is far in the future: this host's clock is wrong, or that one's was", start.Format(time.RFC3339))
	}
	return !last.Begins.Before(p.Begins), nil
}
