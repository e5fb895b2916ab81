package redisstore

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/internal/times"
	"github.com/batonlock/baton/store/redisstore/internal/guard"
)

// compareCalls is zero for operations that can share a script call. Releases come first, since
// they may free what an acquire wants.
func compareCalls(a, b *op) int {
	if a.tag != b.tag {
		return strings.Compare(a.tag, b.tag)
	}
	return strings.Compare(string(b.action), string(a.action))
}

// scriptCalls sorts the operations into groups that share a script call, and returns the call of each.
func (s *session) scriptCalls(ctx context.Context, ops []*op, v *guard.Verdict) (groups [][]*op, cmds []redis.Cmder) {
	slices.SortStableFunc(ops, compareCalls)
	groups, cmds = make([][]*op, 0, 2), make([]redis.Cmder, 0, 4)
	load := slices.ContainsFunc(ops, func(o *op) bool { return errors.Is(o.err, errNoScript) })
	var header any
	for start, end := 0, 1; start < len(ops); end++ {
		if end < len(ops) && compareCalls(ops[start], ops[end]) == 0 {
			continue
		}
		if start == 0 || ops[start].action != ops[start-1].action {
			header = s.header(ops[start].action, v)
		}
		cmds = append(cmds, redis.NewCmd(ctx, s.arguments(ops[start:end], v, header, load && start == 0)...))
		groups, start = append(groups, ops[start:end]), end
	}
	return groups, cmds
}

// header returns the first argument of the scripts, as batch.lua reads it.
func (s *session) header(a action, v *guard.Verdict) string {
	maxTerm := "999999999999999"
	if term, limited := v.MaxTerm(); limited {
		maxTerm = strconv.FormatInt(term.Milliseconds(), 10)
	}
	return string(a) + pick(v.Restore, ",restore", "") + pick(v.Acks == 0 && !v.NeedsSentinels, ",unreplicated", "") +
		pick(s.keys.cluster && s.redisson, ",cluster ", " ") + maxTerm + s.headerSuffix
}

// fastPath returns the argument that lets main.lua try its fast paths, if the verdict allows them.
func fastPath(ops []*op, v *guard.Verdict) any {
	first, alike := ops[0], true
	maxTerm, limited := v.MaxTerm()
	for _, o := range ops {
		if v.Restore || limited && o.term > maxTerm {
			return ""
		}
		alike = alike && o.plain && o.term == first.term
	}
	switch {
	case first.action == release:
		return "release"
	case first.action == pass:
		return "pass"
	case first.action == renew:
		return "renew"
	case !first.action.acquires():
		return ""
	case alike:
		return times.Millis(first.term)
	}
	return "acquire"
}

// arguments returns the script call for operations that can share one.
func (s *session) arguments(ops []*op, v *guard.Verdict, header any, load bool) []any {
	first := ops[0]
	args := make([]any, 0, 6+pick(s.redisson, 4, 3)*len(ops))
	if load {
		args = append(args, "eval", s.script().source)
	} else {
		args = append(args, "evalsha", s.script().sha)
	}
	args = append(args, nil, s.keys.fence(first.tag, s.redisson)) // the number of keys is still to come
	for _, o := range ops {
		args = append(args, &o.lock)
	}
	for _, o := range ops {
		args = append(args, &o.helper)
	}
	for _, o := range ops[:pick(len(first.counter) > 0, len(ops), 0)] {
		args = append(args, &o.counter)
	}
	for _, o := range ops[:pick(len(first.value) > 0, len(ops), 0)] {
		args = append(args, &o.value)
	}
	args[2] = len(args) - 3
	args = append(args, header, fastPath(ops, v))
	for _, o := range ops {
		args = append(args, &o.request)
	}
	return args
}
