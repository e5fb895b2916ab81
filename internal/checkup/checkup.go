// Package checkup is how baton doctor asks a store about its servers.
package checkup

import "context"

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

// An Examiner is a driver.Session that can check its servers' settings. Whether
// locks are refused is found by taking one, so it reports no Fail.
type Examiner interface {
	Examine(ctx context.Context) []Finding
}
