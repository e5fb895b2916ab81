package redisstore

import (
	"context"
	"sync"
	"time"
)

// memoLife is how long a memo's answer serves those who ask the same.
const memoLife = time.Second

// A memo is the latest answer to a costly question. Were each connection to work it out for
// itself, a busy host would time out on all of them, and open more.
type memo[Q comparable, A any] struct {
	init  sync.Once
	mutex chan struct{} // guards the rest

	question Q
	answer   A
	until    time.Time
}

// get keeps no answer if ctx ends meanwhile.
func (s *memo[Q, A]) get(ctx context.Context, question Q, find func() A) (answer A, err error) {
	s.init.Do(func() { s.mutex = make(chan struct{}, 1) })
	select {
	case s.mutex <- struct{}{}:
		defer func() { <-s.mutex }()
	case <-ctx.Done():
		return answer, ctx.Err()
	}
	if s.question != question || !time.Now().Before(s.until) {
		if answer = find(); ctx.Err() != nil {
			return answer, ctx.Err()
		}
		s.question, s.answer, s.until = question, answer, time.Now().Add(memoLife)
	}
	return s.answer, nil
}
