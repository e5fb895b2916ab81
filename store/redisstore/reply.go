package redisstore

import (
	"errors"
	"fmt"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

type result struct {
	err  error
	sent time.Time
	code string // empty for plain success
	rest fields // what follows the code
	call *answer
}

// An answer is what a script call says about itself.
type answer struct {
	fence      int64
	run        string
	voucher    string
	replicated bool
	gate       string // why nothing is granted
	pause      time.Duration
	policy     string
	word       string // for this session's other claims
}

// fields is an array in a script's reply. What is missing reads as zero.
type fields []any

func at[T any](f fields, i int) (v T) {
	if i < len(f) {
		v, _ = f[i].(T)
	}
	return v
}

func (f fields) int(i int) int64 { return at[int64](f, i) }

func (f fields) text(i int) string { return at[string](f, i) }

func (f fields) array(i int) fields { return at[[]any](f, i) }

// decode hands the reply of one script call, made with v, to its operations.
func decode(reply any, v *view, ops []*op) (*answer, error) {
	if fence, plain := reply.(int64); plain {
		return &answer{fence: fence, replicated: v.replicated}, nil
	}
	f := fields(at[[]any](fields{reply}, 0))
	if len(f) < 6 {
		return nil, errors.New("the script's reply is malformed")
	}
	for i := 6; i < len(f); i++ {
		outcome := f.array(i)
		index := int(outcome.int(0)) - 1
		if len(outcome) < 2 || index < 0 || index >= len(ops) {
			return nil, errors.New("the script's reply is malformed")
		}
		ops[index].code, ops[index].rest = outcome.text(1), outcome[2:]
	}
	run := f.text(1)
	cut := min(len(run), len(noRun))
	return &answer{
		fence: f.int(0), run: run[:cut], voucher: run[cut:], replicated: f.int(2) > 0,
		gate: f.text(3), pause: times.OfMillis(f.int(4)), policy: f.text(4), word: f.text(5),
	}, nil
}

// holds reports whether the result makes a caller rely on the claim, which it
// may do only once a replica has it.
func (o *op) holds() bool {
	return o.err == nil && (o.kind.acquires() || o.kind == renew) && (o.code == "" || o.code == "held" || o.code == "left")
}

// failure returns the error, if the result is one.
func (o *result) failure() error {
	switch o.code {
	case "lost":
		return errMissing
	case "revoked":
		return driver.ErrRevoked
	case "mixed":
		return errMixed
	case "absent":
		return driver.ErrNotHeld
	}
	return o.err
}

var errMissing = fmt.Errorf("%w: Redis no longer has it", driver.ErrLost)

var pauseReasons = map[string]string{
	"restart":  "Redis has just started",
	"orphaned": "the Redis primary has just lost its last replica",
	"deposed":  "the Redis primary has lost its replicas and most of its sentinels (if they are gone for good, restart it or use replicas=0)",
	"promoted": "the Redis primary has just been promoted",
}

// unsafe returns the error for a gate that time alone does not open.
func (a *answer) unsafe() error {
	var why string
	switch a.gate {
	case "evicting":
		why = fmt.Sprintf("Redis has just evicted keys under maxmemory-policy %s, and can evict a held lock: set the policy to noeviction, or give it more memory", a.policy)
	case "full":
		why = "Redis is out of memory: free some, or raise maxmemory"
	case "info":
		why = "scripts cannot read INFO, so restarts, evictions and replicas would go unseen: grant +info, or waive the checks with server_checks=off (redisstore.SkipServerChecks)"
	case "format":
		why = "baton's state key has a format that this version does not know: upgrade baton, or use another prefix"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", driver.ErrUnsafe, why)
}
