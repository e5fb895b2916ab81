package redisstore

import (
	"time"
)

// markUsed keeps the node observed for a while.
func (n *node) markUsed(now time.Time) {
	if n.usedAt.Load() != now.Unix() {
		n.usedAt.Store(now.Unix())
	}
	if n.session.checked && !n.monitoring.Load() && !n.monitoring.Swap(true) {
		go n.monitor()
	}
}

func (n *node) monitor() {
	defer n.monitoring.Store(false)
	defer n.pool.closeIdle(1)
	ticker := time.NewTicker(observeEvery)
	defer ticker.Stop()
	for time.Since(time.Unix(n.usedAt.Load(), 0)).Abs() < monitorFor {
		select {
		case <-ticker.C:
		case <-n.session.open.Done():
			return
		}
		// A connection that has gone silent, or leads to a primary that is being replaced, shows
		// nothing of its successor. A new one does, in time for holders to restore their claims.
		if v := n.snapshot.Load(); n.observing.Add(1) > 1 || v != nil && v.judge(time.Now(), n.session).Doubtful {
			n.pool.closeIdle(0)
		}
		go n.refresh()
	}
}

// refresh observes the node, and leaves the errors to the requests that meet them too.
func (n *node) refresh() {
	defer n.observing.Add(-1)
	began := time.Now()
	c, err := n.pool.get(n.session.open)
	if err != nil {
		return
	}
	if n.snapshot.Load().began.Before(began) { // or else the connection is new
		if _, err := n.observe(n.session.open, c); err != nil {
			_ = c.socket.Close()
			n.pool.closeIdle(0)
		}
	}
	n.pool.put(c)
}
