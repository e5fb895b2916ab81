package detach

import "sync"

// maxPending is how many calls a Queue keeps for a callee that is stuck.
const maxPending = 1 << 14

// A Queue runs calls in order on one goroutine, which lasts only while there are any.
// The zero value is ready to use.
type Queue struct {
	mu      sync.Mutex
	pending []func()
	running bool
}

// Go queues f, or drops it if the queue is full.
func (q *Queue) Go(f func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pending) < maxPending {
		q.pending = append(q.pending, f)
	}
	if !q.running {
		q.running = true
		go q.run()
	}
}

func (q *Queue) run() {
	for {
		q.mu.Lock()
		calls := q.pending
		q.pending, q.running = nil, len(calls) > 0
		q.mu.Unlock()
		if len(calls) == 0 {
			return
		}
		for _, f := range calls {
			f()
		}
	}
}
