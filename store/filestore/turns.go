package filestore

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// turns lines up a session's calls on each name, so that only one at a time
// contends for the file's lock.
type turns struct {
	mu    sync.Mutex
	names map[string]*turn
}

type turn struct {
	taken chan struct{}
	users int
}

func (t *turns) take(ctx context.Context, name string, giveUp time.Time) (done func(), err error) {
	t.mu.Lock()
	u := t.names[name]
	if u == nil {
		if t.names == nil {
			t.names = map[string]*turn{}
		}
		u = &turn{taken: make(chan struct{}, 1)}
		t.names[name] = u
	}
	u.users++
	t.mu.Unlock()

	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if u.users--; u.users == 0 {
			delete(t.names, name)
		}
	}
	done = func() {
		<-u.taken
		leave()
	}
	select {
	case u.taken <- struct{}{}:
		return done, nil
	default:
	}
	select {
	case u.taken <- struct{}{}:
		return done, nil
	case <-time.After(time.Until(giveUp)):
		err = errStuck
	case <-ctx.Done():
		err = fmt.Errorf("%w: %w", errStuck, ctx.Err())
	}
	leave()
	return nil, err
}
