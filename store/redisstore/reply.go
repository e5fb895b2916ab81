package redisstore

import (
	"fmt"

	"github.com/batonlock/baton/driver"
)

// decode hands the reply of one script call to its operations, and returns the notifications
// in it. A number is a fast path's success: the fence of its grants.
func decode(reply any, ops []*op) (notifications string) {
	outcomes, _ := reply.([]any)
	for i, o := range ops {
		if fence, fast := reply.(int64); fast {
			o.code, o.fence = pick(fence > 0, "granted", "ok"), fence
		} else if outcome := fields(outcomes).array(i); len(outcome) > 0 {
			o.code, o.fence, o.rest = outcome.text(0), outcome.int(1), outcome[1:]
		} else {
			o.err = fmt.Errorf("%w: the script's reply is malformed", driver.ErrUnavailable)
		}
	}
	return fields(outcomes).text(len(ops))
}

// fields is an array in a script's reply. What is missing reads as zero.
type fields []any

func at[T any](f fields, i int) (v T) {
	if i < len(f) {
		v, _ = f[i].(T)
	}
	return v
}

func (f fields) int(i int) int64    { return at[int64](f, i) }
func (f fields) text(i int) string  { return at[string](f, i) }
func (f fields) array(i int) fields { return at[[]any](f, i) }
