package zkstore

import (
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"
)

const (
	// maxInFlight is how many transactions are sent before changes share one.
	maxInFlight = 8
	// maxShared bounds a transaction. So many of the largest changes fit in maxRequest.
	maxShared = 32
)

// A sharer does group commit, since a transaction costs the servers far more than
// an operation in it.
type sharer struct {
	commit func(change) ([]zk.MultiResponse, error)

	mu       sync.Mutex
	inFlight int
	waiting  []*share
}

// A share is one caller's part of a transaction.
type share struct {
	change
	joins   string // the dir in which it makes a claim, if it does
	results []zk.MultiResponse
	err     error
	alone   bool // the transaction was refused, perhaps for another's sake
	done    chan struct{}
}

// submit commits ch, perhaps under one zxid with other changes. ch should be
// likely to succeed, since one that is refused costs the others a round trip.
// The zxid is a claim's fence, so no two changes that join one dir share it.
func (s *sharer) submit(ch change, joins string) ([]zk.MultiResponse, error) {
	s.mu.Lock()
	if s.inFlight < maxInFlight {
		s.inFlight++
		s.mu.Unlock()
		results, err := s.commit(ch)
		if next := s.next(); next != nil {
			go s.send(next)
		}
		return results, err
	}
	mine := &share{change: ch, joins: joins, done: make(chan struct{})}
	s.waiting = append(s.waiting, mine)
	s.mu.Unlock()
	if <-mine.done; mine.alone {
		return s.commit(ch)
	}
	return mine.results, mine.err
}

// next returns the shares that take the place of a transaction that has ended.
func (s *sharer) next() (shares []*share) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.waiting) == 0 {
		s.inFlight--
		s.waiting = nil
		return nil
	}
	for _, sh := range s.waiting[:min(len(s.waiting), maxShared)] {
		if sh.joins != "" && slices.ContainsFunc(shares, func(other *share) bool { return other.joins == sh.joins }) {
			break
		}
		shares = append(shares, sh)
	}
	s.waiting = s.waiting[len(shares):]
	return shares
}

func (s *sharer) send(shares []*share) {
	for ; shares != nil; shares = s.next() {
		var all change
		for _, sh := range shares {
			all = append(all, sh.change...)
		}
		results, err := s.commit(all)
		// Only a verdict on each operation proves that none took effect.
		refused := err != nil && len(results) == len(all) && len(shares) > 1
		for _, sh := range shares {
			if sh.alone, sh.err = refused, err; err == nil {
				sh.results, results = results[:len(sh.change)], results[len(sh.change):]
			}
			close(sh.done)
		}
	}
}
