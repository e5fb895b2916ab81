package redisstore

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestSharedAnswerIsFoundOnceForEachQuestion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s memo[string, int]
		found := 0
		ask := func(ctx context.Context, question string, want int) {
			got, err := s.get(ctx, question, func() int { time.Sleep(5 * time.Second); found++; return found })
			if err == nil && got != want || (err == nil) != (want != 0) {
				t.Errorf("%s: got %d, %v, want %d", question, got, err, want)
			}
		}
		var crowd sync.WaitGroup
		for range 20 {
			crowd.Go(func() { ask(t.Context(), "a", 1) })
		}
		crowd.Wait()
		ask(t.Context(), "b", 2)
		time.Sleep(memoLife)
		hasty, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		ask(hasty, "b", 0)
		ask(t.Context(), "b", 4)
	})
}
