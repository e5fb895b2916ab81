package driver

import "context"

// A Batcher is a Session that serves claims on several distinct names in one
// request. The client uses it for LockAll, which otherwise costs a goroutine for
// each name. Each element has its own result, and none depends on another's.
type Batcher interface {
	// TryAll is Acquire without queueing. It sets Status and Err.
	TryAll(ctx context.Context, batch []Request)
	// ReleaseAll is Release. It sets Err.
	ReleaseAll(ctx context.Context, batch []Request)
}

// A Request is one element of a Batcher's batch.
type Request struct {
	Claim Claim
	How   Leave // of a release

	Status Status
	Err    error
}

// An Examiner is a Session that can check its servers' settings, for baton
// doctor. That finds out by itself whether locks are refused, by taking one.
type Examiner interface {
	Examine(ctx context.Context) []Finding
}

// A Finding is the result of one check. Any but an OK one has a remedy.
type Finding struct {
	Level  Level
	Check  string
	Detail string
	Remedy string
}

// A Level says how much a Finding matters.
type Level string

// The levels, from best to worst.
const (
	OK   Level = "ok"
	Warn Level = "warn" // locks work, but a fault or a delay is likelier
	Fail Level = "fail" // locks would be refused
)
