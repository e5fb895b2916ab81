// Package checkup is how baton doctor asks a store about its servers.
package checkup

import (
	"context"
	"fmt"
	"time"
)

// A Level says how much a finding matters.
type Level string

const (
	OK   Level = "ok"
	Warn Level = "warn" // locks work, but a fault or a delay is likelier
	Fail Level = "fail" // locks would be refused
)

// A Finding is the result of one check. Any but an OK one has a remedy.
type Finding struct {
	Level  Level
	Check  string
	Detail string
	Remedy string
}

// Fine returns an OK finding.
func Fine(check, detail string) Finding { return Finding{OK, check, detail, ""} }

// Warning returns a Warn finding.
func Warning(check, detail, remedy string) Finding { return Finding{Warn, check, detail, remedy} }

// Clock judges a reading of a server's clock, which has just come and was asked
// for at sent.
func Clock(reading, sent time.Time) Finding {
	offset := reading.Sub(sent.Add(time.Since(sent) / 2)).Abs().Round(time.Millisecond)
	detail := fmt.Sprintf("%v from this host's", offset)
	if offset > time.Second {
		return Warning("clock", detail+", and a step to correct it can end holds early", "keep both in time with NTP, by slewing")
	}
	return Fine("clock", detail)
}

// An Examiner is a driver.Session that can check its servers' settings. Whether
// locks are refused is found by taking one, so it reports no Fail.
type Examiner interface {
	Examine(ctx context.Context) []Finding
}
