package quorumstore

import (
	"cmp"
	"context"
	"hash/maphash"
	"iter"
	"slices"

	"github.com/batonlock/baton/driver"
)

// Inspect shows the claim that a majority has, or may have where servers do not
// answer, and the waiters that queue on any server.
func (s *session) Inspect(ctx context.Context, name string) (driver.Queue, error) {
	_, heard := poll(ctx, s, s.reachable(), "", func(m *member) (q driver.Queue, err error) {
		err = m.do(func() error {
			q, err = m.Inspect(context.Background(), name)
			return err
		})
		return q, err
	}, func(votes[driver.Queue]) bool { return false })
	answered := heard.count(succeeded)
	if answered < s.majority {
		return driver.Queue{}, noMajority(ctx, s, heard)
	}

	q := driver.Queue{Name: name}
	copies := map[string][]driver.Entry{} // by id
	var most []driver.Entry
	for _, v := range heard {
		if len(v.value.Waiters) > len(q.Waiters) {
			q.Waiters = v.value.Waiters
		}
		for _, e := range v.value.Holders {
			if copies[e.ID] = append(copies[e.ID], e); len(copies[e.ID]) > len(most) {
				most = copies[e.ID]
			}
		}
	}
	if len(most) > 0 && answered-len(most) <= s.maxFailures() {
		q.Holders = []driver.Entry{s.merge(most)}
	}
	return q, nil
}

// merge returns the copy of a claim whose fence most servers have, with the time
// for which a majority keeps it.
func (s *session) merge(copies []driver.Entry) driver.Entry {
	support := func(e driver.Entry) (n int) {
		for _, other := range copies {
			if other.Fence == e.Fence {
				n++
			}
		}
		return n
	}
	e := slices.MaxFunc(copies, func(a, b driver.Entry) int { return cmp.Compare(support(a), support(b)) })
	slices.SortFunc(copies, func(a, b driver.Entry) int { return cmp.Compare(b.Left, a.Left) })
	e.Left = copies[min(s.majority, len(copies))-1].Left
	e.Revoked = slices.ContainsFunc(copies, func(e driver.Entry) bool { return e.Revoked })
	return e
}

// List looks through enough servers to meet every majority, and inspects what it
// finds. It remembers eight bytes of each name.
func (s *session) List(ctx context.Context, prefix string) iter.Seq2[driver.Queue, error] {
	return func(yield func(driver.Queue, error) bool) {
		seed, seen := maphash.MakeSeed(), map[uint64]struct{}{}
		var failures votes[struct{}]
		listed := 0
		for _, m := range s.reachable() {
			var failure error
			for found, err := range m.List(ctx, prefix) {
				if failure = err; err != nil {
					break
				}
				hash := maphash.String(seed, found.Name)
				if _, again := seen[hash]; again {
					continue
				}
				seen[hash] = struct{}{}
				if q, err := s.Inspect(ctx, found.Name); (err != nil || len(q.Holders) > 0) && (!yield(q, err) || err != nil) {
					return
				}
			}
			if failure != nil {
				failures = append(failures, &vote[struct{}]{member: m, err: failure})
			} else if listed++; listed > s.maxFailures() {
				return
			}
		}
		yield(driver.Queue{}, noMajority(ctx, s, failures))
	}
}
