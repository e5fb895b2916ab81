package turn

import (
	"time"

	"github.com/batonlock/baton/driver"
)

// A storeListener follows the grants that the store announces.
type storeListener struct {
	driver.Listener
	session *Session
}

var _ driver.ReservationListener = storeListener{}

func (l storeListener) Granted(id string, fence int64, span time.Duration) {
	l.GrantedWith(id, fence, span, nil, false)
}

func (l storeListener) GrantedWith(id string, fence int64, span time.Duration, next []string, rivals bool) {
	s, ignore := l.session, false
	s.withMember(id, func(m *member, later *deferredCalls) {
		// Within a turn the fences are settled. A member whose request failed must hear of that.
		if ignore = m.passed || m.state == done || m.state == failed; ignore {
			return
		}
		t := s.beginTurn(m, fence, later)
		if t != nil && len(next) > 0 && !t.noMoreFences {
			// The claim joined the queue no earlier than it was asked for. 1% allows for clock drift.
			r, members := driver.Reservation{Until: m.asked.Add(span - span/100), Rivals: rivals}, make([]*member, len(next))
			for i, id := range next {
				members[i], r.Fences = s.members[id], append(r.Fences, fence+1+int64(i))
			}
			t.needsFences = false
			t.reserve(members, m.asked, &r)
		}
		s.flush(t)
	})
	if ignore {
		l.Check(id)
	} else {
		l.Listener.Granted(id, fence, span)
	}
}
